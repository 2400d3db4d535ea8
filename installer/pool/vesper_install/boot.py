"""Xen's boot options: what a command line amounts to, and what Vesper needs instead."""

KEYS = ("altp2m", "ept")
TRUE = ("1", "yes", "on", "true", "enable")


def _boolean(words: list[str], name: str) -> bool | None:
    """The last word that sets `name` wins."""
    value = None
    for word in words:
        key, equals, text = word.partition("=")
        if key in (name, f"no-{name}"):
            value = (not equals or text in TRUE) == (key == name)
    return value


def _ept(options: str) -> list[str]:
    values = [word[4:] for word in options.split() if word.startswith("ept=")]
    return [part for value in values for part in value.split(",") if part]


def suits(key: str, options: str) -> bool:
    if key == "altp2m":
        return _boolean(options.split(), "altp2m") is True
    return _boolean(_ept(options), "ad") is False


def wanted(key: str, current: str) -> str:
    if key == "altp2m":
        return "altp2m=1"
    # The option's other parts stay: no-exec-sp, for one, is a security setting.
    others = [part for part in _ept(current) if _boolean([part], "ad") is None]
    return "ept=" + ",".join([*others, "no-ad"])


def flask_enforcing(options: str) -> bool:
    return [word for word in options.split() if word.startswith("flask=")][-1:] == [
        "flask=enforcing"
    ]
