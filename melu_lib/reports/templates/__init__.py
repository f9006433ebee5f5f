"""The templates of the page and of its methods paragraph."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("melu_lib.reports"), undefined=StrictUndefined
)
_TEMPLATES.filters["number"] = "{:g}".format


def render(name: str, **facts: object) -> str:
    return _TEMPLATES.get_template(name).render(facts)
