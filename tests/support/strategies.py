"""Random formulas over every declared operator and library function, so new ones are tested automatically."""

from hypothesis import strategies as st

from kunbatch.config import libraries, read_library
from kunbatch.formula.scope import prelude, read_head
from kunbatch.ir.specs import Kind, ParameterType
from kunbatch.ops import OPERATORS, STEPS
from kunbatch.ops.declare import takes_min_periods


def _of_kind(*kinds):
    return [op for op in OPERATORS.values() if op.kind in kinds]


POINTWISE, WINDOWS, RECURSIVE, SECTIONS = map(
    _of_kind, (Kind.POINTWISE, Kind.WINDOW, Kind.RECURSIVE, Kind.CROSS_SECTION)
)
CALLABLE = [op for op in OPERATORS.values() if op.kind not in (Kind.VARIABLE, Kind.PERIOD)]
COLUMNS = ["close", "volume", "signed", "wild"]


def arity(op):
    """Return the number of series that an operator requires."""
    return sum(parameter.type is ParameterType.SERIES and parameter.is_required for parameter in op.parameters)


def call(op, series, n=5, q=0.8, min_periods=None, **named):
    """Return the text of a call to an operator. `n` and `q` fill its required compile-time parameters."""
    if op.symbol:
        return f"({f' {op.symbol} '.join(series)})" if len(series) == 2 else f"({op.symbol} {series[0]})"
    required = [parameter for parameter in op.parameters if parameter.is_required and not parameter.type.is_series]
    compile_time_arguments = [
        {"lo": q / 2}.get(parameter.name, q) if parameter.type is ParameterType.SHARE else n for parameter in required
    ]
    if min_periods and (takes_min_periods(op) or "min_periods" in (parameter.name for parameter in op.parameters)):
        named["min_periods"] = min(min_periods, n)
    extra = [f"{name}={value}" for name, value in named.items() if value is not None]
    return f"{op.name}({', '.join([*series, *map(str, compile_time_arguments), *extra])})"


EVERY_OPERATOR = [
    *(call(op, ["wild", "signed", "close"][: arity(op)]) for op in POINTWISE + RECURSIVE),
    *(
        call(op, series[: arity(op)], n, min_periods=2)
        for op in WINDOWS
        for series, n in ((["wild", "close"], 6), (["close", "signed"], 70))
    ),
    *(call(op, ["wild", "close"][: arity(op)], by=by) for op in SECTIONS for by in (None, "sector >> top(volume, 9)")),
    "neutralize(close, signed, volume, by=bucket(wild, 2), weight=volume)",
    "cs_ols_beta(close, signed, volume, by=sector, weight=volume)",
    "zscore(wild, weight=volume)",
    "year() + (date - delay(date, 1))",
    "ts_corr(close, signed, 70, halflife=9, min_periods=2)",
    "ts_ols_resid(close, signed, volume, 12, halflife=4, min_periods=2)",
    "recur(tanh(prev()) + signed, close)",
]


def functions(entries):
    """Return the definitions that are public functions, except those that only raise an error."""
    return [
        entry
        for entry in entries
        if entry.parameters is not None
        and not entry.is_private
        and not entry.definition.formula.value.startswith("_refuse")
    ]


def named_series(entries):
    """Return the definitions that are series, except those that only raise an error."""
    return [entry for entry in entries if entry.parameters is None and "_refuse" not in entry.definition.formula.value]


def library_functions(name):
    return functions(map(read_head, read_library(libraries()[name]).definitions))


class Draw:
    """Draws formulas from a random source. With `may_lead` they may use lead(), and so are valid only as labels."""

    def __init__(self, rng, may_lead=False):
        self.rng = rng
        self.operators = [op for op in CALLABLE if may_lead or not op.leads]

    def sometimes(self, value):
        return value() if self.rng.random() < 0.5 else None

    def formula(self, depth=3, inside=None):
        """Return a random formula. `inside` is the kind of operator whose variables may appear in it."""
        rng = self.rng
        if inside and rng.random() < 0.3:
            return "prev()" if inside is Kind.RECURSIVE else rng.choice(["age()", f"now({self.formula(depth - 1)})"])
        if depth <= 0 or rng.random() < 0.2:
            constants = ["0", "1", "2", "0.5", "(-1.25)", "1e-12", "missing"]
            return rng.choice(COLUMNS if rng.random() < 0.85 else constants)
        kinds = (
            [Kind.POINTWISE] * (6 if inside else 3)
            + [Kind.WINDOW, Kind.CROSS_SECTION] * 2
            + [Kind.RECURSIVE, Kind.SHIFT]
        )
        kind = rng.choice(kinds)
        return self.operator(rng.choice([op for op in self.operators if op.kind is kind]), depth, inside)

    def operator(self, op, depth=3, inside=None):
        rng = self.rng
        count = arity(op)
        if any(parameter.repeats for parameter in op.parameters):
            count += rng.choice([op.spec.repeats[0] - 1, 0, 0, 2])
        if op.kind is Kind.POINTWISE:
            binders = [inside] * count
        else:
            binders = [op.kind if position < op.spec.binds else None for position in range(count)]
        series = [self.formula(depth - 1, binder) for binder in binders]
        optional = {
            parameter.name: self.sometimes(lambda parameter=parameter: self.option(parameter, depth - 1))
            for parameter in op.parameters
            if not parameter.is_required and parameter.name != "min_periods"
        }
        if op.kind is Kind.CROSS_SECTION:
            optional |= {"by": self.sometimes(lambda: self.chain(depth - 1)), "min_count": rng.choice([None, None, 3])}
        n = rng.randint(0, 12) if op.kind is Kind.SHIFT else rng.choice([5, 1, 2, 3, 12, 70])
        return call(op, series, n, rng.choice([0.8, 0, 0.25, 0.5, 1]), rng.choice([1, 3, None]), **optional)

    def option(self, parameter, depth):
        if parameter.type.is_series:
            formula = self.formula(depth)
            # An optional series that is not a weight is a condition, such as `reset`.
            return f"{formula} > 1" if parameter.type is ParameterType.SERIES else formula
        if parameter.type is ParameterType.HALFLIFE:
            return self.rng.choice([0.7, 3, 40])
        return self.rng.choice([0.05, 0.3, 2] if parameter.type is ParameterType.NUMBER else [1, 2, 4])

    def step(self, op, depth=1):
        return call(op, [self.formula(depth)], self.rng.choice([2, 3, 8]))

    def chain(self, depth=1):
        rng = self.rng
        keys = ["sector", "signed", f"sign({self.formula(depth)})"]
        links = [rng.choice([rng.choice(keys), self.step(rng.choice([*STEPS.values()]), depth)]) for _ in range(3)]
        return " >> ".join(links[: rng.randint(1, 3)])

    def function(self, entry):
        rng = self.rng
        numbers = {"n": rng.choice([5, 2, 12]), "d": rng.choice([5, 2, 12]), "q": 0.3, "m": 1}
        required = [name for name, default in entry.parameters.items() if default is None]
        return f"{entry.name}({', '.join(str(numbers.get(name) or rng.choice(COLUMNS)) for name in required)})"

    def every_operator(self):
        """Return formulas that together use each operator, step and keyword at least once."""
        return [
            *(self.operator(op) for op in self.operators),
            *(f"demean(close, by=sector >> {self.step(op)})" for op in STEPS.values()),
            *map(self.function, functions(prelude("kunbatch").values())),
            'date - delay(date, 1) + (date >= "2024-02-10 09:30")',
            f"ts_sum(now({self.formula(1)}) * age(), 4) + in_universe",
            f"recur(prev() * 0.5 + {self.formula(1, Kind.RECURSIVE)}, fill(missing, signed))",
        ]


def formulas(depth=3):
    return st.randoms(use_true_random=False).map(lambda rng: Draw(rng).formula(depth))
