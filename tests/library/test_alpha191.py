"""The `alpha191` library: it matches the report as printed, and every alpha has values on real bars."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import yaml
from helpers import ROOT, SHARED, assert_bit_identical, assert_says, needs_shared, one_symbol

import kunbatch
from kunbatch.commands.demo import market

STAND_INS = yaml.safe_load((ROOT / "configs" / "alpha191.yaml").read_text(encoding="utf-8"))["let"]
# Formulas of Guotai Junan's report, by number. A space stands for each of its line breaks.
PRINTED = {
    3: (
        "SUM((CLOSE=DELAY(CLOSE,1)?0:CLOSE-(CLOSE>DELAY(CLOSE,1)?MIN(LOW,DELAY(CLOSE,1)):MAX(HIGH,DELAY(CLOSE,1)))),6)"
    ),
    7: "((RANK(MAX((VWAP - CLOSE), 3)) + RANK(MIN((VWAP - CLOSE), 3))) * RANK(DELTA(VOLUME, 3)))",
    11: "SUM(((CLOSE-LOW)-(HIGH-CLOSE))./(HIGH-LOW).*VOLUME,6)",
    21: "REGBETA(MEAN(CLOSE,6),SEQUENCE(6))",
    22: "SMEAN(((CLOSE-MEAN(CLOSE,6))/MEAN(CLOSE,6)-DELAY((CLOSE-MEAN(CLOSE,6))/MEAN(CLOSE,6),3)),12,1)",
    28: (
        "3*SMA((CLOSE-TSMIN(LOW,9))/(TSMAX(HIGH,9)-TSMIN(LOW,9))*100,3,1)-2*SMA(SMA((CLOSE-TSMIN(LOW,9))/( MAX(HIGH,9"
        ")-TSMAX(LOW,9))*100,3,1),3,1)"
    ),
    30: "WMA((REGRESI(CLOSE/DELAY(CLOSE)-1,MKT,SMB,HML\uff0c60))^2,20)",
    49: (
        "SUM(((HIGH+LOW)>=(DELAY(HIGH,1)+DELAY(LOW,1))?0:MAX(ABS(HIGH-DELAY(HIGH,1)),ABS(LOW-DELAY(L OW,1)))),12)/(SU"
        "M(((HIGH+LOW)>=(DELAY(HIGH,1)+DELAY(LOW,1))?0:MAX(ABS(HIGH-DELAY(HIGH,1)),ABS(L OW-DELAY(LOW,1)))),12)+SUM(("
        "(HIGH+LOW)<=(DELAY(HIGH,1)+DELAY(LOW,1))?0:MAX(ABS(HIGH-DELAY(HI GH,1)),ABS(LOW-DELAY(LOW,1)))),12))"
    ),
    52: "SUM(MAX(0,HIGH-DELAY((HIGH+LOW+CLOSE)/3,1)),26)/SUM(MAX(0,DELAY((HIGH+LOW+CLOSE)/3,1)-L),26)* 100",
    69: (
        "(SUM(DTM,20)>SUM(DBM,20)\uff1f(SUM(DTM,20)-SUM(DBM,20))/SUM(DTM,20)\uff1a(SUM(DTM,20)=SUM(DBM,2"
        "0)\uff1f 0\uff1a(SUM(DTM,20)-SUM(DBM,20))/SUM(DBM,20)))"
    ),
    75: (
        "COUNT(CLOSE>OPEN & BANCHMARKINDEXCLOSE<BANCHMARKINDEXOPEN,50)/COUNT(BANCHMARKINDEXCLOSE<BANCHMARKIN DEXOPEN,"
        "50)"
    ),
    111: "SMA(VOL*((CLOSE-LOW)-(HIGH-CLOSE))/(HIGH-LOW),11,2)-SMA(VOL*((CLOSE-LOW)-(HIGH-CLOSE))/(HIGH-L OW),4,2)",
    116: "REGBETA(CLOSE,SEQUENCE,20)",
    131: "(RANK(DELAT(VWAP, 1))^TSRANK(CORR(CLOSE,MEAN(VOLUME,50), 18), 18))",
    137: (
        "16*(CLOSE-DELAY(CLOSE,1)+(CLOSE-OPEN)/2+DELAY(CLOSE,1)-DELAY(OPEN,1))/((ABS(HIGH-DELAY(CLOSE, 1))>ABS(LOW-DE"
        "LAY(CLOSE,1)) & ABS(HIGH-DELAY(CLOSE,1))>ABS(HIGH-DELAY(LOW,1))?ABS(HIGH-DELAY(CLOSE,1))+ABS(LOW-DELAY(CLOS "
        "E,1))/2+ABS(DELAY(CLOSE,1)-DELAY(OPEN,1))/4:(ABS(LOW-DELAY(CLOSE,1))>ABS(HIGH-DELAY(LOW,1)) & ABS(LOW-DELAY("
        "CLOSE,1))>ABS(HIGH-DELAY(CLOSE,1))?ABS(LOW-DELAY(CLOSE,1))+ABS(HIGH-DELAY(CLO SE,1))/2+ABS(DELAY(CLOSE,1)-DE"
        "LAY(OPEN,1))/4:ABS(HIGH-DELAY(LOW,1))+ABS(DELAY(CLOSE,1)-DELAY(OP EN,1))/4)))*MAX(ABS(HIGH-DELAY(CLOSE,1)),A"
        "BS(LOW-DELAY(CLOSE,1)))"
    ),
    149: (
        "REGBETA(FILTER(CLOSE/DELAY(CLOSE,1)-1,BANCHMARKINDEXCLOSE<DELAY(BANCHMARKINDEXCLOSE,1) ),FILTER(BANCHMARKIND"
        "EXCLOSE/DELAY(BANCHMARKINDEXCLOSE,1)-1,BANCHMARKINDEXCLOSE<DELA Y(BANCHMARKINDEXCLOSE,1)),252)"
    ),
    162: (
        "(SMA(MAX(CLOSE-DELAY(CLOSE,1),0),12,1)/SMA(ABS(CLOSE-DELAY(CLOSE,1)),12,1)*100-MIN(SMA(MAX(CLOS E-DELAY(CLOS"
        "E,1),0),12,1)/SMA(ABS(CLOSE-DELAY(CLOSE,1)),12,1)*100,12))/(MAX(SMA(MAX(CLOSE-DELAY(C LOSE,1),0),12,1)/SMA(A"
        "BS(CLOSE-DELAY(CLOSE,1)),12,1)*100,12)-MIN(SMA(MAX(CLOSE-DELAY(CLOSE,1),0),12, 1)/SMA(ABS(CLOSE-DELAY(CLOSE,"
        "1)),12,1)*100,12))"
    ),
    173: "3*SMA(CLOSE,13,2)-2*SMA(SMA(CLOSE,13,2),13,2)+SMA(SMA(SMA(LOG(CLOSE),13,2),13,2),13,2);",
    182: (
        "COUNT((CLOSE>OPEN & BANCHMARKINDEXCLOSE>BANCHMARKINDEXOPEN)OR(CLOSE<OPEN & BANCHMARKINDEXCLOSE<BANCHMARKINDE"
        "XOPEN),20)/20"
    ),
    186: (
        "(MEAN(ABS(SUM((LD>0 & LD>HD)?LD:0,14)*100/SUM(TR,14)-SUM((HD>0 & HD>LD)?HD:0,14)*100/SUM(TR,14))/(SUM((LD>0 "
        "& LD>HD)?LD:0,14)*100/SUM(TR,14)+SUM((HD>0 & HD>LD)?HD:0,14)*100/SUM(TR,14))*100,6)+DELAY(MEAN(ABS(SUM((LD>0"
        " & LD>HD)?LD:0,14)*100/SUM(TR,14)-SUM((HD>0 & HD>LD)?HD:0,14)*100/SUM(TR,14))/(SUM((LD>0 & LD>HD)?LD:0,14)*1"
        "00/SUM(TR,14)+SUM((HD>0 & HD>LD)?HD:0,14)*100/SUM(TR,14))*100,6),6))/2"
    ),
    188: "((HIGH-LOW\u2013SMA(HIGH-LOW,11,2))/SMA(HIGH-LOW,11,2))*100",
    190: (
        "LOG((COUNT(CLOSE/DELAY(CLOSE)-1>((CLOSE/DELAY(CLOSE,19))^(1/20)-1),20)-1)*(SUMIF(((CLOSE/DELAY(C LOSE)-1-(CL"
        "OSE/DELAY(CLOSE,19))^(1/20)-1))^2,20,CLOSE/DELAY(CLOSE)-1<(CLOSE/DELAY(CLOSE,19))^(1/20)- 1))/((COUNT((CLOSE"
        "/DELAY(CLOSE)-1<(CLOSE/DELAY(CLOSE,19))^(1/20)-1),20))*(SUMIF((CLOSE/DELAY(CLOS E)-1-((CLOSE/DELAY(CLOSE,19)"
        ")^(1/20)-1))^2,20,CLOSE/DELAY(CLOSE)-1>(CLOSE/DELAY(CLOSE,19))^(1/20)-1))) )"
    ),
}
GARBLED = {
    10: "(RANK(MAX(((RET < 0) ? STD(RET, 20) : CLOSE)^2),5))",
    23: (
        "SMA((CLOSE>DELAY(CLOSE,1)?STD(CLOSE:20),0),20,1)/(SMA((CLOSE>DELAY(CLOSE,1)?STD(CLOSE,20):0),20,1 )+SMA((CLO"
        "SE<=DELAY(CLOSE,1)?STD(CLOSE,20):0),20,1))*100"
    ),
    36: "RANK(SUM(CORR(RANK(VOLUME), RANK(VWAP)), 6), 2)",
    54: "(-1 * RANK((STD(ABS(CLOSE - OPEN)) + (CLOSE - OPEN)) + CORR(CLOSE, OPEN,10)))",
    127: "(MEAN((100*(CLOSE-MAX(CLOSE,12))/(MAX(CLOSE,12)))^2))^(1/2)",
    165: "MAX(SUMAC(CLOSE-MEAN(CLOSE,48)))-MIN(SUMAC(CLOSE-MEAN(CLOSE,48)))/STD(CLOSE,48)",
    166: (
        "-20*(20-1) ^1.5*SUM(CLOSE/DELAY(CLOSE,1)-1-MEAN(CLOSE/DELAY(CLOSE,1)-1,20),20)/((20-1)*(20-2)(SUM((CLOSE/DEL"
        "A Y(CLOSE,1),20)^2,20))^1.5)"
    ),
    180: (
        "((MEAN(VOLUME,20) < VOLUME) ? ((-1 * TSRANK(ABS(DELTA(CLOSE, 7)), 60)) * SIGN(DELTA(CLOSE, 7)) : (-1 * VOLUM"
        "E)))"
    ),
}


def name(number):
    return f"gtja{number:03}"


def library(project, *numbers, **keys):
    return project.config(include="alpha191", output={"select": list(map(name, numbers))}, **keys)


def test_the_library_has_191_alphas(project):
    assert list(project.config(include="alpha191").nodes()) == list(map(name, range(1, 192)))


def test_pasted_formulas_are_the_librarys(project):
    pasted = project.config(syntax="gtja", factors={name(number): text for number, text in PRINTED.items()}).nodes()
    assert pasted == library(project, *PRINTED).nodes()


@pytest.mark.parametrize(
    ("number", "words"),
    [
        *((number, f"misprints alpha {number}") for number in (10, 23, 36, 166, 180)),
        (54, "STD lacks its argument 'n'"),
        (127, "MEAN lacks its argument 'n'"),
        (165, "SUMAC lacks its argument 'n'"),
    ],
)
def test_a_garbled_formula_is_refused(project, number, words):
    with pytest.raises(kunbatch.UserError) as refusal:
        project.config(syntax="gtja", factors={"f": GARBLED[number]}).nodes()
    assert words in str(refusal.value)


@pytest.mark.parametrize("number", [10, 23, 36, 166, 180])
def test_the_repair_in_the_hint_gives_the_librarys_alpha(project, number):
    formula = "".join(GARBLED[number].split())
    with pytest.raises(kunbatch.UserError) as refusal:
        project.config(syntax="gtja", factors={"f": formula}).nodes()
    at = refusal.value.at
    repaired = formula.replace(at.text[at.start : at.end], refusal.value.hint.partition("reads it as ")[2])
    assert project.config(syntax="gtja", factors={name(number): repaired}).nodes() == library(project, number).nodes()


def test_the_configs_own_ret_and_tr_do_not_change_the_library(project):
    plain = library(project, 25, 172).nodes()
    assert library(project, 25, 172, let={"ret": "log(close)", "tr": "1"}).nodes() == plain


def last_value(project, bars, number):
    project.bars(bars)
    return library(project, number).run()[name(number)][-1].as_py()


def test_alpha_143_is_the_logarithm_of_a_product_that_would_underflow(project):
    assert last_value(project, one_symbol(close=[1, 1.25] * 100), 143) == pytest.approx(100 * np.log(0.25))


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_alpha_171_does_not_depend_on_the_unit_of_prices(project, unit):
    bars = one_symbol(open=[3 * unit], high=[4 * unit], low=[unit], close=[2 * unit])
    assert last_value(project, bars, 171) == pytest.approx(-0.5 * 1.5**5)


def test_an_error_says_which_columns_to_join(project):
    project.bars(next(iter(market(2, 3)))[1])
    message = project.config(include="alpha191").refusal()
    assert_says(message, "index_open: open, index_close: close", "[mkt, smb, hml]", "gtja182", "`output.select`")


@pytest.mark.slow
@needs_shared
def test_no_alpha_is_constant_or_mostly_null_or_reads_later_rows():
    bars = pq.read_table(SHARED / "data" / "us_stocks.parquet")
    keys = {"include": ["alpha191"], "let": STAND_INS, "engine": "cpu"}
    result = kunbatch.compute(bars, **keys)
    assert len(result.column_names[2:]) == 191
    last_day = result.filter(pc.field("date") == pc.max(result["date"]))
    for alpha in result.column_names[2:]:
        assert result[alpha].null_count < len(result) / 2, alpha
        # An alpha that underflows has values at first, and ends up the same for all symbols.
        assert pc.count_distinct(last_day[alpha]).as_py() > 1, alpha

    is_early = pc.field("date") < bars["date"][len(bars) // 2]
    assert_bit_identical(kunbatch.compute(bars.filter(is_early), **keys), result.filter(is_early))


def test_the_joins_in_the_hints_give_the_downside_beta_and_the_residual(project):
    index, smb, hml, own = np.random.default_rng(0).normal(0, 0.01, (4, 260))
    returns = np.where(index < 0, 2, 1) * index + smb + own
    bars = one_symbol(close=np.cumprod(1 + returns))
    level = np.cumprod(1 + index)
    project.bars(bars)
    project.table("index", {"date": bars["date"], "open": level, "close": level})
    project.table("fama_french", {"date": bars["date"], "mkt": index, "smb": smb, "hml": hml})
    hints = library(project, 30, 149).refusal().split("`")
    joins = [yaml.safe_load(text)["joins"][0] for text in dict.fromkeys(hints) if text.startswith("joins:")]
    result = library(project, 30, 149, joins=joins, precision="float64").run()

    is_down = (index < 0) & (np.arange(260) >= 260 - 252)
    assert result["gtja149"].null_count == 252
    assert result["gtja149"][-1].as_py() == pytest.approx(np.polyfit(index[is_down], returns[is_down], 1)[0])

    def residual(age):
        rows = slice(200 - age, 260 - age)
        design = np.column_stack([index, smb, hml, np.ones(260)])[rows]
        return (returns[rows] - design @ np.linalg.lstsq(design, returns[rows])[0])[-1]

    expected = np.average([residual(age) ** 2 for age in range(20)], weights=0.9 ** np.arange(20))
    assert result["gtja030"][-1].as_py() == pytest.approx(expected)
