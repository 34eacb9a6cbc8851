"""Grants as MySQL itself lists them, which the tests' MariaDB does not."""

import pytest

from legate.plans.sandboxes.databases.mysql_grants import Grants

EVERYWHERE = "GRANT SELECT, UPDATE, TRIGGER ON *.* TO `ann`@`%`"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([EVERYWHERE, "GRANT `clerk`@`%` TO `ann`@`%`"], True),
        ([EVERYWHERE, "REVOKE TRIGGER ON `my_shop`.* FROM `ann`@`%`"], False),
        ([EVERYWHERE, "REVOKE TRIGGER ON `other`.* FROM `ann`@`%`"], True),
        (["GRANT TRIGGER ON `my%`.* TO `ann`@`%`"], False),
        (['GRANT ALL PRIVILEGES ON "my_shop"."items" TO "ann"@"%"'], True),
        (["GRANT UPDATE (`a`, `b, TRIGGER, c`) ON `my_shop`.`items` TO `ann`@`%`"], False),
    ],
)
def test_triggers_are_shown_by_a_grant_that_no_partial_revoke_takes_back(lines, expected):
    assert Grants(lines, has_wildcards=False).shows_triggers("my_shop", "items") == expected
