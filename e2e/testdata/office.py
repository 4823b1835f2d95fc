"""An office on SQLAlchemy's ORM that caches what it shows, and never invalidates any of it.

Its tables have no foreign keys, and no index but their primary keys.

    office.py DATABASE_URL REDIS_ADDRESS seed | warm | write | compare
"""

import json
import random
import sys
import uuid
from collections.abc import Callable, Iterator

from redis import Redis
from sqlalchemy import Integer, String, create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Row(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(40))


class Setting(Row):
    __tablename__ = "sys_config"
    value: Mapped[str] = mapped_column(String(40))


class Label(Row):
    __tablename__ = "sys_dict_data"
    kind: Mapped[str] = mapped_column(String(40))
    hidden: Mapped[int]


class Team(Row):
    __tablename__ = "sys_team"


class Person(Row):
    __tablename__ = "sys_user"
    login: Mapped[str] = mapped_column(String(40))
    unit: Mapped[int]


class Role(Row):
    __tablename__ = "sys_role"


class Menu(Row):
    __tablename__ = "sys_menu"


class Grant(Row):
    __tablename__ = "sys_user_role"
    who: Mapped[int]
    what: Mapped[int]


class Entry(Row):
    __tablename__ = "sys_role_menu"
    whose: Mapped[int]
    item: Mapped[int]


class Notice(Row):
    __tablename__ = "sys_notice"
    board: Mapped[int]


ACTIVE = 30
SIZES = {Setting: 10, Label: 60, Team: 12, Person: 2500, Role: 12, Menu: 25, Grant: 60, Entry: 50, Notice: 90}
REFERS = {"unit": Team, "who": Person, "what": Role, "whose": Role, "item": Menu, "board": Team}
KINDS = ["sys_" + word for word in "user_sex show_hide job_group yes_no notice_type oper_type common_status normal_disable".split()]
SETTINGS = ["sys." + word for word in "skin theme captcha register password.min password.age login.tries upload.on mail.on audit.on".split()]
dice = random.Random(sys.argv[3])
db = Session(create_engine(sys.argv[1]))
cache = Redis.from_url("redis://" + sys.argv[2], decode_responses=True)


def word() -> str:
    return "secret" + "".join(dice.choice("bdfgklmnprstz") + dice.choice("aeiou") for _ in range(4))


def draw(row: Row, column: str) -> None:
    """Gives one column of a row another value."""
    choices: dict[str, list[object]] = {"value": ["0", "1", "true", "false", "5"], "kind": list(KINDS), "hidden": [0, 0, 0, 1]}
    if column in REFERS:
        setattr(row, column, dice.randint(1, min(SIZES[REFERS[column]], ACTIVE)))
    else:
        setattr(row, column, dice.choice(choices[column]) if column in choices else word())


def columns(model: type[Row]) -> list[str]:
    fixed = {"id", "login", "name" if model is Setting else "id"}
    return [c.name for c in model.__table__.columns if c.name not in fixed and isinstance(c.type, Integer | String)]


def create(model: type[Row], number: int) -> None:
    row = model()
    for column in columns(model):
        draw(row, column)
    if isinstance(row, Setting):
        row.name = SETTINGS[number]
    if isinstance(row, Person):
        row.login = word()
    db.add(row)


def person(id: int) -> object:
    found = db.scalars(select(Person).where(Person.id == id)).one()
    return {"name": found.name, "team": db.scalars(select(Team.name).where(Team.id == found.unit)).one()}


def views(last_page: int) -> Iterator[tuple[str, object]]:
    """Yields each key with its value."""
    for name in SETTINGS:
        yield f"sys_config:{name}", db.scalar(select(Setting.value).where(Setting.name == name))
    for kind in KINDS:
        yield f"sys_dict:{kind}", db.scalars(select(Label.name).where(Label.kind == kind, Label.hidden == 0).order_by(Label.id)).all()
    for id, login in db.execute(select(Person.id, Person.login).where(Person.id <= ACTIVE)):
        yield f":1:office:5.0.0:profile:{id}", person(id)
        yield f"admin:{login}", list(db.execute(select(Person.id, Person.name).where(Person.login == login)).one())
        menus = select(Menu.name).join(Entry, Entry.item == Menu.id).join(Role, Role.id == Entry.whose).join(Grant, Grant.what == Role.id)
        yield f"resources:{id}", db.scalars(menus.where(Grant.who == id).distinct().order_by(Menu.name)).all()
    for id in range(1, SIZES[Team] + 1):
        name = db.scalars(select(Team.name).where(Team.id == id)).one()
        yield f"team:{id}:summary", [name, db.scalar(select(func.count()).select_from(Person).where(Person.unit == id))]
        for page in range(last_page):
            newest = select(Notice.name).where(Notice.board == id).order_by(Notice.id.desc())
            yield f"notices:{id}:page:{page + 1}", db.scalars(newest.limit(3).offset(3 * page)).all()
    for id in range(1, SIZES[Role] + 1):
        members = select(Person.name).where(Person.id.in_(select(Grant.who).where(Grant.what == id)))
        yield f"members_{id}", db.scalars(members.order_by(Person.id)).all()
    yield "navigation", db.scalars(select(Menu.name).order_by(Menu.id)).all()
    for id in range(1, ACTIVE + 1):
        yield f"busy:{id}", len(db.scalars(select(Grant.id).where(Grant.who == id)).all()) > 1


def own_keys() -> dict[str, str]:
    """Returns the keys that only the cache holds. Nothing may delete them."""
    own, fixed = {}, random.Random(0)
    for id in range(1, ACTIVE + 1):
        own[f"login_tokens:{uuid.UUID(int=fixed.getrandbits(128))}"] = own[f"session:user:{id}"] = json.dumps(person(id))
        own[f":1:hits:{id}"] = str(fixed.randint(1000, 9999))
    return own


def seed() -> None:
    Row.metadata.create_all(db.get_bind())
    for model, size in SIZES.items():
        for number in range(size):
            create(model, number)
    db.commit()
    cache.mset(own_keys())
    fill(1)


def fill(last_page: int) -> None:
    cache.mset({key: json.dumps(value) for key, value in views(last_page)})


def write() -> None:
    for _ in range(45):
        model = dice.choice(list(SIZES))
        row, action = dice.choice(db.scalars(select(model).where(model.id <= (ACTIVE if model is Person else 1000))).all()), dice.random()
        if action < 0.2 and model is not Setting:
            create(model, 0)
        elif action < 0.35 and model in (Grant, Entry, Notice, Label):
            db.delete(row)
        else:
            draw(row, dice.choice(columns(model)))
        db.commit()


def compare() -> None:
    """Prints each key that is cached and whether it is right, and each that has been lost."""
    for key, value in views(2):
        if (cached := cache.get(key)) is not None:
            print("fresh" if cached == json.dumps(value) else "stale", key)
    for key in own_keys():
        if not cache.exists(key):
            print("lost", key)


commands: dict[str, Callable[[], None]] = {"seed": seed, "warm": lambda: fill(2), "write": write, "compare": compare}
commands[sys.argv[3]]()
