"""The part of CEL that DeviceClasses select devices with. See docs/topology.md.

A selector either gives the answer that kube-scheduler's would, or raises SelectorError.
"""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

from gangyard.errors import InvalidInputError
from gangyard.model.inventory import Device
from gangyard.model.resources import parse_quantity

_MAX_DEPTH = 32
_TOKEN = re.compile(
    r"""\s+|//[^\n]*|('[^'\\\n]*'|"[^"\\\n]*"|-?\d[\w.]*|\w+|&&|\|\||[=!<>]=|.)""", re.ASCII
)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# The type of the receiver and of the one argument, and the work.
_METHODS: dict[str, tuple[type, Callable[[Any, Any], Any]]] = {
    "startsWith": (str, str.startswith),
    "endsWith": (str, str.endswith),
    "contains": (str, operator.contains),
    "isGreaterThan": (Fraction, operator.gt),
    "isLessThan": (Fraction, operator.lt),
    "compareTo": (Fraction, lambda left, right: (left > right) - (left < right)),
}

_Term = Callable[[Device], Any]


class SelectorError(Exception):
    """The expression is beyond the subset, or has no value for a device."""


@lru_cache(maxsize=1024)
def compile_selector(expression: str) -> Callable[[Device], bool]:
    parser = _Parser(expression)
    term = parser.disjunction(0)
    parser.expect("")
    return lambda device: bool(_typed(term(device), bool))


class _Parser:
    def __init__(self, expression: str) -> None:
        self._tokens = ["", *filter(None, reversed(_TOKEN.findall(expression)))]

    def disjunction(self, depth: int) -> _Term:
        return self._junction("||", lambda: self._junction("&&", lambda: self._relation(depth)))

    def expect(self, token: str) -> None:
        if self._tokens[-1] != token:
            raise _unknown(self._tokens[-1])
        self._next()

    def _next(self) -> str:
        return self._tokens.pop() if self._tokens[-1] else ""

    def _take(self, *tokens: str) -> str:
        return self._next() if self._tokens[-1] in tokens else ""

    def _junction(self, symbol: str, operand: Callable[[], _Term]) -> _Term:
        terms = [operand()]
        while self._take(symbol):
            terms.append(operand())
        if len(terms) == 1:
            return terms[0]
        decisive: bool = symbol == "||"

        def junction(device: Device) -> bool:
            # In CEL, a decisive operand hides the errors of the others, on either side of it.
            failure = ""
            for term in terms:
                try:
                    if bool(_typed(term(device), bool)) == decisive:
                        return decisive
                except SelectorError as error:
                    failure = failure or str(error)
            if failure:
                raise SelectorError(failure)
            return not decisive

        return junction

    def _relation(self, depth: int) -> _Term:
        left = self._unary(depth)
        symbol = self._take("==", "!=", "in", *_ORDERINGS)
        if not symbol:
            return left
        right = self._unary(depth)
        if symbol == "in":
            return lambda device: _is_in(left(device), right(device))
        if order := _ORDERINGS.get(symbol):
            return lambda device: order(_typed(left(device), int), _typed(right(device), int))
        return lambda device: _equal(left(device), right(device)) == (symbol == "==")

    def _unary(self, depth: int) -> _Term:
        depth = _deeper(depth)
        if self._take("!"):
            operand = self._unary(depth)
            return lambda device: not _typed(operand(device), bool)
        term = self._primary(depth)
        while self._tokens[-1] in (".", "["):
            depth = _deeper(depth)
            if self._tokens[-3:-2] == ["("] and self._tokens[-1] == ".":
                term = self._call(term, depth)
            else:
                term = _member(term, self._key())
        return term

    def _primary(self, depth: int) -> _Term:
        token = self._next()
        if token == "(":
            term = self.disjunction(depth)
            self.expect(")")
            return term
        if token == "device":
            return self._device_field()
        if token == "has":
            self.expect("(")
            self.expect("device")
            domain = self._device_field()
            if self._tokens[-1] != ".":
                raise _unknown(self._tokens[-1])
            name = self._key()
            self.expect(")")
            return lambda device: _is_in(name, domain(device))
        value = self._list() if token == "[" else self._constant(token)
        return lambda _: value

    def _device_field(self) -> _Term:
        field = self._key()
        if field == "driver":
            return lambda device: device.driver
        if field not in ("attributes", "capacity"):
            raise _unknown(field)
        domain = self._key()
        # Kubernetes gives an empty map for a domain that the device lacks.
        return lambda device: getattr(device, field).get(domain, {})

    def _key(self) -> str:
        if self._take("."):
            if not (name := self._next()).isidentifier():
                raise _unknown(name)
            return name
        self.expect("[")
        key = self._text(self._next())
        self.expect("]")
        return key

    def _call(self, receiver: _Term, depth: int) -> _Term:
        name = self._key()
        if name not in _METHODS:
            raise _unknown(name)
        kind, method = _METHODS[name]
        self.expect("(")
        argument = self.disjunction(depth)
        self.expect(")")
        return lambda device: method(_typed(receiver(device), kind), _typed(argument(device), kind))

    def _list(self) -> list[Any]:
        items = []
        while not self._take("]"):
            items.append(self._constant(self._next()))
            if self._tokens[-1] != "]":
                self.expect(",")
        return items

    def _constant(self, token: str) -> Any:
        if token in ("true", "false"):
            return token == "true"
        if re.fullmatch(r"-?[0-9]{1,19}", token):
            return int(token)
        if token != "quantity":
            return self._text(token)
        self.expect("(")
        text = self._text(self._next())
        self.expect(")")
        try:
            return parse_quantity(text)
        except InvalidInputError as error:
            raise SelectorError(str(error)) from None

    @staticmethod
    def _text(token: str) -> str:
        if len(token) < 2 or token[0] not in "'\"":
            raise _unknown(token)
        return token[1:-1]


def _deeper(depth: int) -> int:
    if depth >= _MAX_DEPTH:
        raise SelectorError(f"it is nested more than {_MAX_DEPTH} levels deep")
    return depth + 1


def _unknown(token: str) -> SelectorError:
    return SelectorError(f"Gangyard can't read it at {token[:40]!r}" if token else "it ends early")


def _member(term: _Term, key: str) -> _Term:
    def member(device: Device) -> Any:
        members = _typed(term(device), dict)
        if key not in members:
            raise SelectorError(f"a device has no {key[:40]!r}")
        return members[key]

    return member


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise SelectorError("it uses a value of the wrong type")
    return value


def _equal(left: Any, right: Any) -> bool:
    if {type(left), type(right)} <= {str, int, bool}:
        return type(left) is type(right) and bool(left == right)
    return bool(_typed(left, Fraction) == _typed(right, Fraction))


def _is_in(item: Any, collection: Any) -> bool:
    if type(collection) is dict:
        return _typed(item, str) in collection
    return any(_equal(item, each) for each in _typed(collection, list))
