"""Fills or counts 100 products and their template fragments, through Django's cache."""

import sys

import django
from django.conf import settings
from django.core.cache import cache
from django.core.cache.utils import make_template_fragment_key
from django.template import Context, Template


def main(verb: str, nodes: list[str]) -> None:
    backend = "django.core.cache.backends.memcached.PyMemcacheCache"
    settings.configure(
        CACHES={"default": {"BACKEND": backend, "LOCATION": nodes, "KEY_PREFIX": "shop"}},
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
    )
    django.setup()
    card = Template("{% load cache %}{% cache 600 card id %}product {{ id }}{% endcache %}")
    found = 0
    for product in range(1, 101):
        if verb == "fill":
            cache.set(f"product:{product}", {"id": product}, 600)
            card.render(Context({"id": product}))
        found += len(cache.get_many([f"product:{product}", make_template_fragment_key("card", [product])]))
    print(found)


main(sys.argv[1], sys.argv[2:])
