"""The grammar of operands and initialisers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ptxlab.ptx import constants
from ptxlab.ptx.scopes import component_position
from ptxlab.ptx.tokens import Tokens, is_word
from ptxlab.ptx.tree import Address, Integer, Name, Negated, Not, Operand, Pair, Parenthesized, Symbol, Vector

_T = TypeVar("_T")
_ENDS = frozenset(",;})")


class OperandParser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self._single_tokens: dict[str, Operand] = {}  # most operands are one token that was seen before

    def separated(self, item: Callable[[], _T]) -> list[_T]:
        items = [item()]
        while self.tokens.accept(","):
            items.append(item())
        return items

    def bracketed(self, item: Callable[[], _T], opening: str, closing: str) -> list[_T]:
        self.tokens.expect(opening)
        with self.tokens.nested():
            items = [] if self.tokens.peek() == closing else self.separated(item)
        self.tokens.expect(closing, "or `,`")
        return items

    def operand(self) -> Operand:
        tokens = self.tokens
        token = tokens.items[tokens.index]
        if tokens.items[tokens.index + 1] in _ENDS:
            if known := self._single_tokens.get(token):
                tokens.index += 1
                return known
            if token.isalnum() or is_word(token):
                return self._single_tokens.setdefault(token, self._primary())
        first = self._primary()
        return Pair(first, self.name()) if tokens.accept("|") else first

    def call_operand(self) -> Operand:
        if self.tokens.peek() == "(":
            return Parenthesized(tuple(self.bracketed(self.operand, "(", ")")))
        return self.operand()

    def name(self) -> Name:
        tokens = self.tokens
        if not is_word(tokens.peek()):
            raise tokens.unexpected("a name")
        name, _, component = tokens.take().partition(".")
        if not component and tokens.peek()[:1] == "." and component_position(tokens.peek()[1:]) is not None:
            component = tokens.take()[1:]
        return Name(name, component or None)

    def _primary(self) -> Operand:
        tokens = self.tokens
        token = tokens.peek()
        if token == "[":
            return self._address()
        if token == "{":
            return Vector(tuple(self.bracketed(self.operand, "{", "}")))
        if token in ("!", "-") and self._at_name(1):
            return Not(self.name()) if tokens.take() == "!" else Negated(self.name())
        if constants.starts_constant(token):
            return constants.constant(tokens)
        if not is_word(token):
            raise tokens.unexpected("an operand")
        return self._named()

    def _at_name(self, ahead: int = 0) -> bool:
        token = self.tokens.peek(ahead)
        return is_word(token) and token != "WARP_SZ"

    def _named(self) -> Name | Symbol:
        tokens = self.tokens
        name = self.name()
        if name.component is None and tokens.accept("["):
            register, index = self._base_and_offset()
            tokens.expect("]")
            return Symbol(name.name, index=index, index_register=register.name if register else None)
        if name.component is None and tokens.peek() in ("+", "-"):
            return Symbol(name.name, self._offset())
        return name

    def _offset(self) -> int:
        if self.tokens.peek() not in ("+", "-"):
            return 0
        if self._at_name(1):
            message = "only a constant can be added here; add the registers with an `add` instruction first"
            raise self.tokens.error(message, self.tokens.index + 1)
        if not self.tokens.accept("+"):
            raise self.tokens.error("PTX writes a negative offset with `+-`, as in `[%rd1+-4]`")
        return constants.integer(self.tokens, "a constant offset")

    def _base_and_offset(self) -> tuple[Name | None, int]:
        if self._at_name():
            return self.name(), self._offset()
        return None, constants.integer(self.tokens, "a register, a variable or an address")

    def _address(self) -> Address:
        tokens = self.tokens
        tokens.expect("[")
        base, offset = self._base_and_offset()
        extra: list[Operand] = []
        if tokens.accept(","):
            with tokens.nested():
                extra = self.separated(self.operand)
        tokens.expect("]", "to close the address")
        return Address(base, offset, tuple(extra), tokens.accept(".unified"))

    def initializer(self) -> Operand:
        tokens = self.tokens
        token, following = tokens.peek(), tokens.peek(1)
        if token == "{":
            return Vector(tuple(self.bracketed(self.initializer, "{", "}")))
        if following == "(" and token[:1].isdigit():
            return self._masked()
        if following == "(" and tokens.accept("generic"):
            tokens.take()
            name = tokens.identifier("a variable")
            tokens.expect(")")
            return Symbol(name, self._offset(), generic=True)
        if following == "=":  # a field of a sampler, which is kept as text
            field = tokens.identifier("a field")
            tokens.take()
            return Name(f"{field} = {tokens.take()}")
        return self.operand()

    def _masked(self) -> Operand:
        tokens = self.tokens
        start, mask = tokens.index, constants.natural(tokens, "a byte mask")
        values = self.bracketed(self.initializer, "(", ")")
        if mask in (0xFF << shift for shift in range(0, 64, 8)):
            match values:
                case [Integer(value)]:
                    return Integer((value & mask) >> (mask.bit_length() - 8))
                case [Name(name, None)]:
                    return Symbol(name, mask=mask)
                case [Symbol(mask=None) as symbol]:
                    return replace(symbol, mask=mask)
        raise tokens.error("a mask picks one byte of an address or an integer, as in `0xFF00(table)`", start)
