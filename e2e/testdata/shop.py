"""A shop on Django's ORM that caches what it shows, and never invalidates any of it.

    shop.py MYSQL_PORT REDIS_ADDRESS seed | warm | write | compare
"""

import json
import random
import sys
from collections.abc import Callable, Iterator

import django
import pymysql
from django.conf import settings

pymysql.version_info = (2, 2, 1, "final", 0)
pymysql.install_as_MySQLdb()
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "NAME": "t", "USER": "root", "HOST": "127.0.0.1", "PORT": sys.argv[1]}},
    CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": "redis://" + sys.argv[2], "TIMEOUT": None}},
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
)
django.setup()

from django.core.cache import cache  # noqa: E402
from django.db import connection, models  # noqa: E402
from redis import Redis  # noqa: E402


class Row(models.Model):
    name = models.CharField(max_length=80)

    class Meta:
        abstract = True
        app_label = "shop"
        ordering = ["id"]


class Category(Row):
    parent = models.ForeignKey("self", models.CASCADE, null=True)


class Brand(Row):
    pass


class Tag(Row):
    pass


class Customer(Row):
    email = models.CharField(max_length=80, unique=True)


class Product(Row):
    slug = models.CharField(max_length=80, unique=True)
    price = models.IntegerField()
    brand = models.ForeignKey(Brand, models.CASCADE)
    category = models.ForeignKey(Category, models.CASCADE)


class Tagging(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
    tag = models.ForeignKey(Tag, models.CASCADE)

    class Meta:
        app_label = "shop"
        ordering = ["id"]


class Review(Row):
    product = models.ForeignKey(Product, models.CASCADE)
    customer = models.ForeignKey(Customer, models.CASCADE)
    stars = models.IntegerField()


class Purchase(Row):
    customer = models.ForeignKey(Customer, models.CASCADE)


class Line(models.Model):
    purchase = models.ForeignKey(Purchase, models.CASCADE)
    product = models.ForeignKey(Product, models.CASCADE)
    quantity = models.IntegerField()

    class Meta:
        app_label = "shop"
        ordering = ["id"]


dice = random.Random(sys.argv[3])
SIZES = {Category: 24, Brand: 12, Tag: 12, Customer: 30, Product: 60, Tagging: 90, Review: 240, Purchase: 50, Line: 120}
hashes = Redis.from_url("redis://" + sys.argv[2], decode_responses=True)


def word() -> str:
    return "".join(dice.choice("bdfgklmnprstz") + dice.choice("aeiou") for _ in range(5))


def draw(row: models.Model, field: models.Field) -> None:
    """Gives one field of a row another value."""
    if field.name == "parent":  # an earlier row, so that there is no cycle
        earlier = list(Category.objects.filter(id__lt=row.id or 10**6))
        row.parent = dice.choice(earlier) if len(earlier) > 2 else None
    elif field.is_relation:
        setattr(row, field.name, dice.choice(list(field.related_model.objects.all())))
    else:
        setattr(row, field.name, dice.randint(1, 900) if isinstance(field, models.IntegerField) else word())


def create(model: type[models.Model]) -> None:
    row = model()
    for field in model._meta.fields[1:]:
        draw(row, field)
    row.save()


def path(category: Category | None) -> list[str]:
    return path(category.parent) + [category.name] if category else []


def below(category: Category) -> list[Category]:
    return [category] + [c for child in category.category_set.all() for c in below(child)]


def pages(key: str, items: list[object], last: int) -> Iterator[tuple[str, object]]:
    for page in range(last):
        yield f"{key}{page + 1}", items[3 * page : 3 * page + 3]


def views(last_page: int) -> Iterator[tuple[str, object]]:
    """Yields each key with its value. A dict is stored as a hash, text as it is, and the rest pickled."""
    for p in Product.objects.select_related("brand", "category"):
        reviews = list(p.review_set.select_related("customer"))
        yield f"product:{p.id}", json.dumps([p.name, p.price, p.brand.name])
        yield f"product:slug:{p.slug}", (p.id, p.name)
        yield f"product:{p.id}:crumbs", json.dumps(path(p.category) + [p.name])
        yield f"product:{p.id}:tags", json.dumps([t.tag.name for t in p.tagging_set.select_related("tag")])
        yield f"rating:{p.id}", json.dumps([p.name, len(reviews), sum(r.stars for r in reviews)])
        yield f"card:{p.id}", {"name": p.name, "price": str(p.price)}
        yield from pages(f"reviews:{p.id}:p", [(r.name, r.customer.name) for r in reviews], last_page)
        for language in ["en", "de", "fr"][: 1 + last_page]:
            yield f"page:{p.slug}:{language}", f"<h1 lang={language}>{p.name}</h1><p>{p.category.name}</p>"
    for c in Category.objects.all():
        yield f"path:{c.id}", json.dumps(path(c))
        yield f"subtree:{c.id}", json.dumps([d.name for d in below(c)])
        yield from pages(f"shelf:{c.id}:page:", [p.name for p in Product.objects.filter(category__in=below(c))], last_page)
    for b in Brand.objects.all():
        yield f"brand:{b.id}", json.dumps([b.name, [p.name for p in b.product_set.all()]])
    for c in Customer.objects.all():
        yield f"customer:{c.id}", json.dumps([c.name, c.email])
        yield f"login:{c.email}", json.dumps([c.id, c.name])
        yield f"history:{c.id}", {str(p.id): p.name for p in c.purchase_set.all()}
    for p in Purchase.objects.select_related("customer"):
        yield f"purchase:{p.id}", json.dumps([p.name, p.customer.name, [(i.product.name, i.quantity) for i in p.line_set.select_related("product")]])
    yield "menu", json.dumps([(c.name, c.product_set.count()) for c in Category.objects.filter(parent=None)])
    yield from pages("catalogue:page:", [(p.name, p.brand.name) for p in Product.objects.select_related("brand")], 4 * last_page)
    for p in Product.objects.all():
        yield f"stars:{p.id}", sum(r.stars for r in p.review_set.all())


def seed() -> None:
    with connection.schema_editor() as editor:
        for model in SIZES:
            editor.create_model(model)
    for model, size in SIZES.items():
        for _ in range(size):
            create(model)
    fill(1)


def fill(last_page: int) -> None:
    for key, value in views(last_page):
        if not isinstance(value, dict):
            cache.set(key, value)
        elif value:
            hashes.hset(key, mapping=value)


def write() -> None:
    for _ in range(40):
        model = dice.choice(list(SIZES))
        row, action = dice.choice(list(model.objects.all())), dice.random()
        if action < 0.2:
            create(model)
        elif action < 0.35 and model in (Review, Line, Tagging):
            row.delete()
        else:
            draw(row, dice.choice(model._meta.fields[1:]))
            row.save()


def compare() -> None:
    """Prints each key that is cached, and whether it is right."""
    right = dict(views(3))
    for stored in hashes.keys():
        if not stored.startswith("invalidator:"):
            key = stored.removeprefix(":1:")
            value = hashes.hgetall(key) if key == stored else cache.get(key)
            print("fresh" if key in right and right[key] == value else "stale", key)


commands: dict[str, Callable[[], None]] = {"seed": seed, "warm": lambda: fill(3), "write": write, "compare": compare}
commands[sys.argv[3]]()
