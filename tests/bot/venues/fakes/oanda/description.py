"""OANDA's own description of its API, made strict: as published, it allows any field and requires none."""

import json
import re
from functools import cache

import pytest
from jsonschema import Draft4Validator, validators

from tests.helpers import shared

FILE = "oanda-v20-openapi.json"
SAFEGUARD = "FIFO_VIOLATION_SAFEGUARD_VIOLATION"
PARTIAL_CLOSE_SAFEGUARD = "FIFO_VIOLATION_SAFEGUARD_PARTIAL_CLOSE_VIOLATION"
ADMINISTRATIVE = "FIXED_PRICE_ORDER_ADMINISTRATIVE_ACTION"
_PARAMETER_TEXT = {"integer": r"-?\d+", "boolean": "true|false", "string": ".+", "array": "[^,]+(,[^,]+)*"}
_SUBTYPES = {"Transaction": "{}Transaction", "OrderRequest": "{}OrderRequest"}


class BreachError(Exception):
    """A request that no correct client sends, or a reply that OANDA would not."""


def require(holds, rule):
    if not holds:
        raise BreachError(rule)


@cache
def description():
    """None where the file is absent."""
    try:
        return Description(json.loads(shared(FILE).read_text()))
    except pytest.skip.Exception:
        return None


class Description:
    def __init__(self, document):
        self._document = document
        self._validator = validators.extend(Draft4Validator, {"subtype": self._check_subtype})
        self._definition = cache(lambda name: self._strict(document["definitions"][name]))
        # The description is older than these parts of OANDA's manual.
        definitions, text = document["definitions"], {"type": "string"}
        reasons = ["NO_POSITION_TO_REDUCE", SAFEGUARD, PARTIAL_CLOSE_SAFEGUARD]
        definitions["OrderCancelTransaction"]["properties"]["reason"]["enum"] += reasons
        definitions["OrderFillTransaction"]["properties"]["reason"]["enum"].append(ADMINISTRATIVE)
        definitions["Instrument"]["properties"]["financing"] = {"properties": {"longRate": text, "shortRate": text}}

    def check_request(self, method, path, query, headers, body):
        parameters = [self._followed(each) for each in self._operation(method, path)["parameters"]]
        known = {each["name"]: each for each in parameters if each["in"] == "query"}
        for name, text in query.items():
            require(name in known, f"unknown query parameter {name}")
            require(re.fullmatch(_PARAMETER_TEXT[known[name]["type"]], text), f"{name} cannot be {text}")
        given = {"query": query, "header": headers}
        for each in parameters:
            if each.get("required") and each["in"] in given:
                require(each["name"] in given[each["in"]], f"{each['name']} is missing")
        plain = {"host", "accept", "accept-encoding", "connection", "user-agent", "content-type", "content-length"}
        allowed = plain | {each["name"].lower() for each in parameters if each["in"] == "header"}
        require({name.lower() for name in headers} <= allowed, "unknown header")
        schema = next((each["schema"] for each in parameters if each["in"] == "body"), {"type": "null"})
        if body and path.endswith("/orders") and method == "PUT":  # null cancels a level, as its manual says
            body = {name: {} if level is None else level for name, level in body.items()}
        self._check(body, schema)

    def check_reply(self, method, path, status, body):
        responses = self._operation(method, path)["responses"]
        # The replies that all endpoints share are not listed under each.
        response = responses.get(str(status)) or self._document["responses"][str(status)]
        sample = {name: value[-8:] if isinstance(value, list) else value for name, value in body.items()}
        self._check(sample, self._followed(response)["schema"])

    def _operation(self, method, path):
        fitting = [
            each for each in self._document["paths"] if re.fullmatch(re.sub("{.*?}", "[^/]+", f"/v3{each}"), path)
        ]
        require(fitting, f"no such path: {path}")
        methods = self._document["paths"][min(fitting, key=lambda each: each.count("{"))]
        require(method.lower() in methods, f"{path} takes no {method}")
        return methods[method.lower()]

    def _check(self, value, schema):
        for error in self._validator(self._strict(schema)).iter_errors(value):
            raise BreachError(f"{error.json_path}: {error.message}")

    def _check_subtype(self, validator, pattern, value, _):
        yield from validator.descend(value, self._definition(pattern.format(value["type"].title().replace("_", ""))))

    def _followed(self, node):
        _, section, name = node.get("$ref", "//").split("/")
        return self._document[section][name] if name else node

    def _strict(self, schema):
        if name := schema.get("$ref", "").rpartition("/")[2]:
            return {"subtype": _SUBTYPES[name]} if name in _SUBTYPES else self._definition(name)
        strict = {key: schema[key] for key in ("type", "enum") if key in schema}
        if "items" in schema:
            strict["items"] = self._strict(schema["items"])
        if "properties" in schema:
            fields = {name: self._strict(each) for name, each in schema["properties"].items()}
            strict |= {"properties": fields, "additionalProperties": False}
        return strict
