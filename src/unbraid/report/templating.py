"""Filling in the pages' templates. Whatever is not `Markup` is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from unbraid.report.quoting import CLOSE, OPEN, unquoted
from unbraid.report.tables import counted, share


def rendered(page: str, **parts: Any) -> str:
    templates = Environment(
        loader=PackageLoader("unbraid.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.filters |= {"coded": _coded, "unquoted": unquoted, "counted": counted, "share": share}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template(f"{page}.html.jinja").render(**parts)


def _coded(sentence: str) -> Markup:
    return escape(sentence).replace(OPEN, Markup("<code>")).replace(CLOSE, Markup("</code>"))
