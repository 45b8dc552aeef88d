"""Reads a numerical failure as a near miss, a gross error or a NaN, and gives its margin."""

import math
import re
from dataclasses import dataclass

NEAR_FACTOR = 2
"""An error up to this many times its tolerance is a near miss."""
OUTLIER_FACTOR, OUTLIER_SHARE = 10, 0.001
"""So is a larger one, in very few elements: the tail of rounding errors is long."""
NEAR_SHARE = 0.05
"""A loss or an accuracy has no such slack: it is near within this share of its limit."""

ADVICE = {
    "near miss": "A margin this small can come from the order of rounding. Compare it with the base branch's "
    "before you change the code or the limit.",
    "gross error": "This is a wrong result, far beyond rounding. Look for the bug and keep the limit as it is.",
    "NaN": "Look for a fully masked row, an overflow in low precision, a division by zero or uninitialised memory.",
}

_N = r"(?<![\w.])-?(?:\d+(?:\.\d*)?(?:e[+-]?\d+)?|inf|nan)(?![\w])"
_WRAPPED = re.compile(rf"\b(?:tensor|[Aa]rray|(?:np|numpy)\.float\d+)\(\[?({_N})\]?(?:,[^()]*)?\)")
_COUNT = re.compile(r"Mismatched elements: (\d+) / (\d+)")
_TORCH = re.compile(
    rf"(?i)(absolute|relative) difference: ({_N})(?: at index (\(.*?\)))? \(up to ({_N}) allowed"
)
_NUMPY = re.compile(rf"Max (absolute|relative) difference(?: among violations)?: +({_N})")
_NUMPY_LIMITS = re.compile(rf"rtol=({_N}), atol=({_N})")
_APPROX = re.compile(rf"(?P<got>{_N}) == (?P<want>{_N}) (?:±|\+/-) (?P<limit>{_N})")
_DIFFERENCE = re.compile(
    rf"(?s)The difference between .{{1,200}}? is ({_N}), which exceeds (.{{1,100}}?), where"
)
_DELTA = re.compile(rf"within ({_N}) (delta|places) \(({_N}) difference")
_COMPARISON = re.compile(
    rf"assert \(?({_N}) ([<>])=? ({_N})|({_N}) not (less|greater) than (?:or equal to )?({_N})"
)
_METRIC = r"(?i:\b(\w*(?:loss|accuracy|perplexity|ppl|bleu|score|similarity|diff|mse)|(?:max|rel|abs)\w*[ _]err\w*))"
_PROSE = re.compile(
    rf"{_METRIC}\b[^\d\n]{{0,20}}({_N})[^\d\n]{{0,30}}?"
    rf"(?i:[<>]|exceed|above|below|under|over|threshold|limit|toleran|expected|required|than)[^\d\n]{{0,40}}({_N})"
)
_ERROR_LIKE = re.compile(r"(?i)err|diff|abs\b|mse|tol|delta")
_NAN = re.compile(r"(?i)(?<![\w/-])(nans?|isnan|isfinite|non-?finite|not finite)(?![\w/=-])")


@dataclass(frozen=True)
class Margin:
    kind: str
    """A key of ADVICE."""
    text: str


def margin_of(message: str, statement: str = "") -> Margin | None:
    """`statement` is the source line that failed, where it is known: it names the quantity."""
    message = _WRAPPED.sub(r"\1", message)
    found = _elements(message) or _difference(message) or _limit(message, statement)
    if found is None and _NAN.search(message):
        return Margin("NaN", "a result is not finite")
    return found


def _elements(message: str) -> Margin | None:
    count = _COUNT.search(message)
    bad, total = (int(count[1][:20]), max(int(count[2][:20]), 1)) if count else (0, 1)
    share = f"{bad:,} of {total:,} elements" + (f" ({bad / total:.0%})" if bad >= total / 100 else "")
    differences = {m[1].lower(): (float(m[2]), float(m[4]), m[3]) for m in _TORCH.finditer(message)}
    if not differences and (limits := _NUMPY_LIMITS.search(message)):
        allowed = {"relative": float(limits[1]), "absolute": float(limits[2])}
        differences = {m[1]: (float(m[2]), allowed[m[1]], "") for m in _NUMPY.finditer(message)}
    if "absolute" not in differences:
        return None
    error, atol, place = differences["absolute"]
    relative, rtol, relative_place = differences.get("relative", (math.inf, 0.0, ""))
    if not math.isfinite(error):
        return Margin(
            "NaN", f"{share} differ, with {error} among them" if count else "a result is not finite"
        )
    # An element may be off by atol + rtol * |expected|. Where one element is the worst in both ways, that
    # is known; elsewhere this is the most by which any element can be over.
    slack = (atol / error if error else 0) + (rtol / relative if relative > 0 else 0)
    if not slack:
        return Margin(
            "gross error" if relative > 0.05 else "near miss",
            f"{share if count else 'the result'} off by up to {error:.3g}, with no tolerance",
        )
    factor = 1 / slack
    exact = place == relative_place != "" or bad <= 1 or not rtol
    near = factor <= NEAR_FACTOR or (
        bool(count) and factor <= OUTLIER_FACTOR and bad <= total * OUTLIER_SHARE
    )
    over = f"{'' if exact else 'up to '}{_over(factor)} the tolerance"
    largest = f"largest difference {error:.3g}"
    return Margin(_kind(near), f"{share}, {over} ({largest})" if count else f"off by {error:.3g}, {over}")


def _difference(message: str) -> Margin | None:
    if found := _APPROX.search(message):
        error, limit = abs(float(found["got"]) - float(found["want"])), float(found["limit"])
    elif found := _DELTA.search(message):
        error, limit = float(found[3]), float(found[1])
        if found[2] == "places":
            limit = 0.5 * 10 ** -min(abs(limit), 300)
    elif found := _DIFFERENCE.search(message):
        value = re.fullmatch(rf"({_N})", found[2]) or re.search(
            rf"{re.escape(found[2])} evaluates to ({_N})", message
        )
        error, limit = float(found[1]), float(value[1]) if value else 0.0
    else:
        return None
    if not math.isfinite(error) or not limit > 0:
        return None
    text = f"off by {error:.3g} against a tolerance of {limit:.3g}, {_over(error / limit)} it"
    return Margin(_kind(error <= NEAR_FACTOR * limit), text)


def _limit(message: str, statement: str) -> Margin | None:
    named = re.search(r"assert(?:Less|Greater)?\w*[ (]+([^<>,]+?) *[<>,]", statement)
    name = named[1] if named and len(named[1]) <= 40 and not re.fullmatch(_N, named[1]) else ""
    prose = _PROSE.search(message)
    if comparisons := [[part for part in found.groups() if part] for found in _COMPARISON.finditer(message)]:
        value, _sign, limit = comparisons[0]
        name = name or (prose[1] if prose else "value")
        if _ERROR_LIKE.search(name) is None and re.search(r"(?i)limit|thresh|bound|target", name):
            value, limit, name = limit, value, "value"  # Written as `assert limit > value`.
    elif prose:
        name, value, limit = prose.groups()
    else:
        return None
    got, allowed = float(value), float(limit)
    if not math.isfinite(got) or not math.isfinite(allowed):
        return Margin("NaN", f"{name} {value} against a limit of {limit}")
    if not allowed:
        return None
    excess = abs(got - allowed) / abs(allowed)
    is_error = got > allowed and (_ERROR_LIKE.search(name) is not None or abs(allowed) < 0.01)
    side = (
        f"{_percent(excess)} {'over' if got >= allowed else 'under'}"
        if excess < 1 or got < allowed
        else f"{excess + 1:,.1f} times that"
    )
    text = f"{name} {_short(got, allowed)} against a limit of {allowed:.6g}, {side}"
    return Margin(_kind(excess <= (NEAR_FACTOR - 1 if is_error else NEAR_SHARE)), text)


def _kind(near: bool) -> str:
    return "near miss" if near else "gross error"


def _over(factor: float) -> str:
    if factor < 2:
        return f"{_percent(max(factor - 1, 0))} over"
    return f"{factor:,.0f} times" if factor >= 10 else f"{factor:.1f} times"


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.01 else f"{100 * share:.1g}%"


def _short(value: float, limit: float) -> str:
    """Four digits, or as many as tell it from the limit."""
    digits = next((n for n in range(4, 17) if f"{value:.{n}g}" != f"{limit:.{n}g}"), 4)
    return f"{value:.{max(digits, len(f'{abs(value):.0f}'))}g}"
