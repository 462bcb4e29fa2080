"""The SQL of MySQL and MariaDB, and what their errors mean."""

from binascii import unhexlify
from collections.abc import Mapping
from math import ceil
from typing import Any

from chatkeep.drivers.sql.links import Link, Rows, Source, Values
from chatkeep.drivers.sql.statements import OWNER, Statements
from chatkeep.store.driver import Fault

_DUPLICATE_KEY = 1062
_CODES = {
    Fault.BUSY: (
        1020,  # MariaDB: changed since this transaction's snapshot
        *(1040, 1203, 1226),  # too many connections
        1205,  # waited too long for a lock
        1213,  # a deadlock, or a conflict in a Galera cluster
        1412,  # the table was created after this transaction's snapshot
        3101,  # a conflict in a replication group
    ),
    Fault.LOST: (
        *(1053, 1317, 1927, 3169, 4031),  # shut down, killed or idle for too long
        *(1158, 1159, 1160, 1161),  # the server's side of a broken connection
        1180,  # failed during COMMIT
    ),
    Fault.CONFIG: (
        *(1044, 1045, 1130, 1142, 1143, 1227, 1251, 1698, 1820, 1862, 3118, 4151),  # the account
        *(1046, 1049, 1054, 1146),  # no such database, table or column
        *(1153, 1301),  # max_allowed_packet
        1665,  # binlog_format=STATEMENT
        *(2026, 3159),  # TLS is required by one side and missing on the other
        2059,  # an unknown way of logging in
    ),
    Fault.CORRUPT: (
        _DUPLICATE_KEY,  # a frame is stored beyond its head's end
        *(1034, 1194, 1712, 1877),
    ),
}
_FAULTS = {code: fault for fault, codes in _CODES.items() for code in codes}
_CLIENT_CODES = range(2000, 3000)
_BAD_TLS = ("CERTIFICATE_VERIFY_FAILED", "_ALERT_")


def whole_seconds(seconds: float) -> int:
    """A timeout as a server setting."""
    return min(ceil(seconds), 2_000_000)


class MysqlStatements(Statements):
    """An ordinary commit is one request, whose later steps run if the first moved the head.

    Transactions are READ COMMITTED, since the gap locks of the default make writers of different
    memories deadlock.
    """

    # UNIX_TIMESTAMP(NOW()) goes through the session's time zone, in which an hour can repeat.
    now = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"
    by_primary_key = " FORCE INDEX (PRIMARY)"  # spares the planner a look at the expiry index
    unless_present = "INSERT IGNORE {}"
    count_tables_sql = (
        "SELECT COUNT(*) FROM information_schema.tables "
        "WHERE table_schema = DATABASE() AND table_name IN ('{heads}', '{frames}')"
    )

    def __init__(self, source: Source, prefix: str, timeout: float) -> None:
        super().__init__(source, prefix, timeout)
        # The caller's connections take one statement a request.
        self.frames_at_once = -1 if source.borrowed else 8

    def begin_sql(self) -> list[str]:
        if self.source.borrowed:
            return ["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION"]
        # The timeout frees the locks of a client that vanished without closing its connection.
        return [f"SET wait_timeout = {whole_seconds(self.timeout)}; START TRANSACTION"]

    def commit_sql(self) -> str:
        return "COMMIT" if self.source.borrowed else "COMMIT; SET wait_timeout = DEFAULT"

    def load_columns(self) -> tuple[str, str]:
        # Each column of a result costs a packet, which takes longer than finding the row.
        left = f"COALESCE(expires_ms - {self.now}, 0)"
        head = f"CONCAT_WS(' ', HEX(revision), start_number, end_number, listed, {left}, meta)"
        return f"NULL, CAST({head} AS BINARY)", "number, data"

    async def load(self, link: Link, values: Values) -> Rows:
        return [
            _unpack_head(data) if number is None else (None, number, None, None, data, None)
            for number, data in await super().load(link, values)
        ]

    def row_if(self, row: str, condition: str) -> str:
        return f"SELECT {row} FROM DUAL WHERE {condition}"

    def commit_at_once_sql(self, creates: bool, adds: int, drops: bool) -> str:
        """Changes no row unless it moves the head."""
        # Not ROW_COUNT(): it is -1 once the client has gone, though the request runs to its end.
        moved = f"FROM {self.heads}{self.by_primary_key} WHERE {OWNER} AND revision = :revision"
        steps = [self.create_head_sql(if_no_frames=True) if creates else self.move_head_sql()]
        for index in range(adds):
            steps.append(
                self.insert_frames_sql(f"SELECT {self.frame_row(index)} {moved} FOR UPDATE")
            )
        if drops:
            steps.append(f"{self.drop_span_sql()} AND EXISTS (SELECT 1 {moved})")
        return f"START TRANSACTION; {'; '.join(steps)}; COMMIT"

    async def commit_at_once(
        self, link: Link, values: Values, creates: bool, adds: int, drops: bool
    ) -> Rows | bool:
        statement = self.shaped(self.commit_at_once_sql, creates, adds, drops)
        try:
            return await link.change(statement, values) > 0
        except Exception as error:
            if error.args[:1] != (_DUPLICATE_KEY,):
                raise
            # A commit that is sent again finds its own head and frames; anything else is damage.
            await link.change(self.compile("ROLLBACK"), {})
            rows = await self.load(link, values)
            if not rows or rows[-1][0] == values["expected"]:
                raise
            return rows

    async def describe(self, link: Link) -> Mapping[str, Any]:
        query = "SELECT CAST(VERSION() AS BINARY), @@innodb_flush_log_at_trx_commit"
        [(version, flush)] = await link.rows(self.compile(query), {})
        return {
            "backend": "mariadb" if b"MariaDB" in version else "mysql",
            "version": version.decode(),
            "durability": f"innodb_flush_log_at_trx_commit={flush}",
            "durable": flush in (1, 3),
        }

    def classify(self, error: Exception, *, connecting: bool) -> Fault:
        if connecting and any(words in str(error) for words in _BAD_TLS):
            return Fault.CONFIG
        code = getattr(error, "errno", None) or next(iter(error.args), None)
        if isinstance(error, OSError) or not isinstance(code, int) or code <= 0:
            return Fault.LOST
        return _FAULTS.get(code, Fault.LOST if code in _CLIENT_CODES else Fault.REFUSED)


def _unpack_head(packed: bytes) -> tuple[Any, ...]:
    revision, start, end, listed, left, meta = packed.split(b" ", 5)
    return unhexlify(revision), int(start), int(end), int(listed), meta, int(left) or None


STATEMENTS = MysqlStatements
