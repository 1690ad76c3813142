"""What the free text of a header states, however people spell it: a redshift, a shot noise or a number of mocks."""

import re
from collections.abc import Sequence

_NUMBER = r"(\d{1,3}(?:,\d{3})+(?![\d.])|(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?)"
# What shows a number to be part of a range, a list, an inequality or a formula.
_GOES_ON = r"(?!\w|\.\d|\s*(?:[-–,:]|to|and|\.\.)?\s*\.?\d[\d.]*(?![\d.]|\s+[a-z])|\s*[<*/^×]|\s*x\s*10)"
_UNIT = r"(?:\s*(?:\[[^][]*\]|\((?:[^()]|\([^()]*\))*\)(?:\^?-?\d)?))?"
_JOIN = r"[ _-]?"

_EFFECTIVE_REDSHIFT = rf"(?:z|redshift){_JOIN}eff(?:ective)?|eff(?:ective|\.)?{_JOIN}(?:redshift|z)"
_NAMED_REDSHIFT = rf"redshift|z{_JOIN}(?:snap|snapshot|box|mock|sim|pk|mean|bar)"
_OTHER_EPOCH = (
    r"\b(?:(?:initial|start(?:ing|ed)?|ICs?|(?<!non-)linear|minimum|maximum|min(?= z| red)|max(?= z| red)|"
    r"up to|sigma_?8|σ8|reference)\b[^,;=:]*(?:\bz|redshift)|from z(?=\s*=?\s*[\d.]+\s*to)|to z)\b"
)
_SHOT_NOISE = rf"shot{_JOIN}noise(?:{_JOIN}(?:level|term|subtracted|removed|included))?|poisson{_JOIN}noise|1/n_?bar"
_SHORT_SHOT_NOISE = r"p_?shot|p_?sn|p_?noise|shot|sn"
_SMALLEST_SHORT = 20.0  # (Mpc/h)³; below it, these names are more likely a model's parameter or a signal-to-noise ratio
_DENSITY = rf"(?<!1/)n{_JOIN}bar|n̄|n_?gal|number{_JOIN}density"
_NOISE_LEFT_IN = (
    r"shot[ _-]?noise\b(?:[^;a-z]|(?<=\d)e|mpc/h)*(?:(?:is|was|has|still|been)\s+)*"
    r"(?:not\s+(?:been\s+|yet\s+)?(?:subtracted|removed)|"
    r"unsubtracted|included|left in)\b(?!\s*[=:?]\s*(?:no|false|0\b)| in the (?:cov|err))|"
    r"(?<!not )\b(?:includes|including)\s+(?:the\s+)?shot[ _-]?noise|\bno shot[ _-]?noise (?:subtract|remov)|"
    r"(?:shot[ _-]?noise[ _-](?:subtracted|removed)|(?:subtract|remove)[ _-]shot[ _-]?noise)\s*[=:]\s*(?:no|false)\b"
)

_MOCK = r"(?:ez)?mock|reali[sz]ation|sim(?:ulation)?|real"
_MOCKS = r"(?:\w*mocks|mock catalog(?:ue)?s|reali[sz]ations|simulations|sims)"
_MOCK_COUNT = (
    rf"(?:n|nb|num|number|no\.?|\#)(?:[ _]of)?{_JOIN}(?:{_MOCK})s?(?:{_JOIN}used)?|n_?(?:obs|samples|boxes)|"
    rf"(?:{_MOCK})s?{_JOIN}count|{_MOCKS}(?:{_JOIN}used)?(?=\s*[=:,;\"'])"
)
_COUNTED = r"(\d{1,3}(?:,\d{3})+|\d+)\s+(?:(?!\w*pc\b|bins\b)[a-z][\w-]*\s+){0,3}?"  # as in "2048 Patchy mocks"
_MEAN = r"\b(?:mean|averaged?)\s+(?:\w+\s+){0,2}?(?:of|over|from)\s+(?:the\s+|all\s+)?(?:n\s*=\s*)?"
_SOURCE = r"(?:^|[(,;:]|\s-|\b(?:from|of|using|with|over|across|on|covariance|matrix)\s|\bn\s*=)\s*(?:the\s+|all\s+)?"
_NOT_A_SOURCE = (
    rf"{_MEAN}(?<!from )\d+|\bvolume of \d+|"
    r"\b(?:validated|tested|checked|calibrated|compared|tuned)\b[^,;]*|\bet al\.?,?\s*\d+"
)
_HARTLAP_APPLIED = (
    r"hartlap[ _-]corrected|(?:includes|including|with|times)\s+(?:the\s+)?hartlap|"
    r"hartlap(?:[ _-](?:factor|correction))?[\s=:_]*(?:(?:is|was|has|been|already)\s+)*(?:applied|included|true|yes)"
)
_NEGATION = r"\b(?:no|not|without|false|before|must|should|apply|use|multiply)\b"


def _search(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _without(pattern: str, header: Sequence[str]) -> list[str]:
    return [re.sub(pattern, " ? ", line, flags=re.IGNORECASE) for line in header]


def _value(number: str) -> float:
    return float(number.replace(",", "").lower().replace("d", "e"))


def _keyed(header: Sequence[str], key: str) -> set[float]:
    """Return the numbers that stand alone after the pattern `key`, as in `key = 1`, `key: 1` or a row `key,1`."""
    within = rf"(?<![\w/<>-])(?:{key})[\"']?{_UNIT}(?:\s*[=:~≈]\s*|\s+(?:is\s+|of\s+)?)[\"']?{_NUMBER}{_GOES_ON}"
    as_row = rf"^\"?(?:{key}){_UNIT}\"?\s*[,;]\s*\"?{_NUMBER}\"?[\s,;]*$"
    found = [re.findall(pattern, line, re.IGNORECASE) for pattern in (within, as_row) for line in header]
    return {_value(number) for numbers in found for number in numbers}


def _only(values: set[float]) -> float | None:
    """Return the one value that a header gives. Several are those of different things."""
    return next(iter(values)) if len(values) == 1 else None


def stated_redshift(header: Sequence[str]) -> float | None:
    """Return the redshift of a measurement or a covariance: the effective one, if the header gives others too."""
    lines = _without(_OTHER_EPOCH, header)
    for key in (_EFFECTIVE_REDSHIFT, _NAMED_REDSHIFT, r"z(?=\s*[=:~≈,;\"']|\s+\d+\.\d)"):
        if values := _keyed(lines, key):
            return _only(values)
    return None


def stated_shot_noise(header: Sequence[str]) -> float | None:
    """Return the shot noise in (Mpc/h)³ that the header gives as such, or else by a number density."""
    if values := _keyed(header, _SHOT_NOISE):
        return _only(values)
    is_model = _keyed(header, "b_?1")
    if values := {value for value in _keyed(header, _SHORT_SHOT_NOISE) if value >= _SMALLEST_SHORT and not is_model}:
        return _only(values)
    return _only({1 / density for density in _keyed(header, _DENSITY) if 0 < density < 1})


def says_noise_is_left_in(header: Sequence[str]) -> bool:
    """Say whether the header states that the monopole still holds its shot noise."""
    return any(_search(_NOISE_LEFT_IN, line) for line in _of_the_values(header))


def _of_the_values(header: Sequence[str]) -> list[str]:
    """Return a measurement's header without what it says of the errors."""
    return _without(r"\b(?:cov\w*|errors?|uncertaint\w+|variances?|std|scatter)\b[^;]*", header)


def _count(values: set[float]) -> int | None:
    """Return the largest of some numbers of mocks, since a covariance takes more of them than a mean does."""
    if not values:
        return None
    if not (max(values) >= 1 and max(values).is_integer()):
        raise ValueError(f"its header gives {max(values):g} as the number of mocks")
    return int(max(values))


def _in_prose(header: Sequence[str], lead: str, noun: str) -> set[float]:
    pattern = rf"{lead}{_COUNTED}{noun}\b"
    return {_value(number) for line in header for number in re.findall(pattern, line, re.IGNORECASE)}


def mocks_in_mean(header: Sequence[str]) -> int | None:
    """Return how many mocks a measurement's header says that it is the mean of."""
    if counts := _in_prose(header, _MEAN, rf"(?:{_MOCKS}|boxes|phases)"):
        return _count(counts)
    lines = _of_the_values(header)
    is_mean = any(_search(r"\b(?:mean|averaged?)\b", line) for line in lines)
    return _count(_keyed(lines, _MOCK_COUNT)) if is_mean else None


def _is_corrected(header: Sequence[str]) -> bool:
    clauses = [clause for line in header for clause in re.split("[,;(]", line)]
    return any(_search(_HARTLAP_APPLIED, clause) and not _search(_NEGATION, clause) for clause in clauses)


def remark_on_mocks(header: Sequence[str]) -> str | None:
    """Return a line of a covariance's header that suggests it is from mocks, and needs their number."""
    if _is_corrected(header) or any(_search("analytic|gaussian|theor|exact", line) for line in header):
        return None
    return next((line for line in header if _search(r"mock|reali[sz]ation|sample cov|jack-?knife", line)), None)


def mocks_in_covariance(header: Sequence[str]) -> int | None:
    """Return how many mocks a covariance's header says that it is from; None if it is already corrected for them."""
    if _is_corrected(header):
        return None
    lines = _without(_NOT_A_SOURCE, header)
    in_prose = {count for count in _in_prose(lines, _SOURCE, rf"(?:{_MOCKS}|boxes)") if count > 1}
    return _count(_keyed(lines, _MOCK_COUNT) or in_prose)
