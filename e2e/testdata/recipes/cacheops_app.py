"""Prints users through django-cacheops. Its arguments are the ports of MySQL and Redis."""

import sys

import django
import pymysql
from django.conf import settings


def main(mysql: int, redis: int) -> None:
    pymysql.install_as_MySQLdb()
    settings.configure(
        INSTALLED_APPS=["cacheops", "__main__"],
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "NAME": "shop", "USER": "root", "HOST": "127.0.0.1", "PORT": mysql}},
        CACHEOPS_REDIS={"host": "127.0.0.1", "port": redis},
        CACHEOPS={"__main__.*": {"ops": "all", "timeout": 3600}},
    )
    django.setup()
    from django.db import models

    class User(models.Model):
        team_id = models.IntegerField()
        name = models.TextField()

        class Meta:
            app_label = "__main__"
            db_table = "users"

    for user in User.objects.all():
        print("all", user.name)
        print("one", User.objects.get(id=user.id).name)
        print("team", *(member.name for member in User.objects.filter(team_id=user.team_id)))


main(int(sys.argv[1]), int(sys.argv[2]))
