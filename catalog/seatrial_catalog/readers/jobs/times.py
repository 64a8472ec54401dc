"""The time on a line of a job's log or a kernel log. Several forms leave out the year."""

import re
from datetime import UTC, datetime

_NO_YEAR = 1904
"""Stands for a year that the line does not give. It is a leap year, so every date fits."""
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_MONTH = "|".join(re.findall("...", _MONTHS))
_CLOCK = r"(\d\d):(\d\d):(\d\d)"
_ISO = re.compile(
    r"(20\d\d-\d\d-\d\d)[ T_](\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?)", re.ASCII
)
_GLOG = re.compile(rf"\b[IWEF](\d\d?)(\d\d) {_CLOCK}\.(\d{{6}})", re.ASCII)
_SYSLOG = re.compile(rf"\b({_MONTH}) +(\d\d?) {_CLOCK}(?: (20\d\d)\])?", re.ASCII)
_JOURNAL = re.compile(r'"__REALTIME_TIMESTAMP" ?: ?"(\d{16})"', re.ASCII)
_HEAD = 300


def time_on(line: str) -> datetime | None:
    try:
        if found := _ISO.search(line, 0, _HEAD):
            moment = datetime.fromisoformat(f"{found[1]}T{found[2]}")
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        if found := _GLOG.search(line, 0, _HEAD):
            month, day, hour, minute, second, micro = map(int, found.groups())
            return datetime(_NO_YEAR, month, day, hour, minute, second, micro, UTC)
        if found := _SYSLOG.search(line, 0, _HEAD):
            day, hour, minute, second = map(int, found.groups()[1:5])
            month = _MONTHS.index(found[1]) // 3 + 1
            return datetime(int(found[6] or _NO_YEAR), month, day, hour, minute, second, 0, UTC)
    except ValueError:
        return None
    found = _JOURNAL.search(line)
    return datetime.fromtimestamp(int(found[1]) / 1e6, UTC) if found else None


def has_year(moment: datetime) -> bool:
    return moment.year != _NO_YEAR


def dated(moment: datetime | None, latest: datetime) -> datetime | None:
    """In the last year that does not put it after `latest`, if it came with none."""
    if moment is None or has_year(moment):
        return moment
    for year in range(latest.year, latest.year - 9, -1):
        try:
            if (placed := moment.replace(year=year)) <= latest:
                return placed
        except ValueError:
            continue  # 29 February
    return None
