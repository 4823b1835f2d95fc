"""Prints users through django-cachalot. Its arguments are the ports of MySQL and Redis."""

import sys

import django
import pymysql
from django.conf import settings


def main(mysql: int, redis: int) -> None:
    pymysql.install_as_MySQLdb()
    settings.configure(
        INSTALLED_APPS=["cachalot", "__main__"],
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "NAME": "shop", "USER": "root", "HOST": "127.0.0.1", "PORT": mysql}},
        CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": f"redis://127.0.0.1:{redis}"}},
    )
    django.setup()
    from django.db import models

    class User(models.Model):
        team_id = models.IntegerField()
        name = models.TextField()

        class Meta:
            app_label = "__main__"
            db_table = "users"

    # The first query after a change stamps the table anew, and must not bring the old results back.
    for user in User.objects.all():
        print("all", user.name)
        print("one", User.objects.get(id=user.id).name)


main(int(sys.argv[1]), int(sys.argv[2]))
