// Turns a view of the page into the fragment of its address, and back.
//
// A view holds names, never positions, so an address means the same after the report is built again. For example:
// #label=forward_5&factor=KSFT&filter=ks&sort=spread&order=ascending
"use strict";

// `section` is set only if no `factor` is. A field that is null or empty is left out.
const VIEW_FIELDS = ["label", "factor", "section", "filter", "sort", "order"];

function addressOf(view) {
  const fields = VIEW_FIELDS.filter((field) => view[field]).map((field) => [field, view[field]]);
  return `#${new URLSearchParams(fields)}`;
}

function viewInAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(VIEW_FIELDS.map((field) => [field, fields.get(field)]));
}
