"""The billing database. A connection serves one customer, and shows nothing of the others."""

import re
import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path

from turnout import ToolError, hand_off

SEED = Path(__file__).with_name("billing.sql").read_text()


@dataclass
class Invoice:
    id: str
    item: str
    amount: int


@dataclass
class Payments:
    invoice_id: str
    due: int
    paid: int
    refunded: int

    @property
    def overpaid(self) -> int:
        return max(self.paid - self.refunded - self.due, 0)


class Billing:
    def __init__(self, path: str = ":memory:") -> None:
        self.db = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self.db.executescript(f"BEGIN IMMEDIATE; {SEED} COMMIT;")
        self.lock = threading.Lock()  # tools run on threads
        self.customer = ""
        self.vat_at_start = set(self.rows("SELECT address, vat_number FROM customers"))

    @classmethod
    def connect(cls) -> "Billing":
        """The books that real runs share. Delete .turnout/ to start over."""
        Path(".turnout").mkdir(exist_ok=True)
        return cls(".turnout/billing.db")

    def rows(self, sql: str, *values: object) -> list[tuple]:
        with self.lock:
            return self.db.execute(sql, values).fetchall()

    def sign_in(self, email: str) -> None:
        """Code says whose email this is, so no wording in it can reach another account."""
        sender = re.match(r"\s*From (\S+?):", email)
        self.customer = sender[1].lower() if sender else ""
        if not self.rows("SELECT 1 FROM customers WHERE address = ?", self.customer):
            hand_off("The sender is not a customer. An email starts: From ana@example.com:")

    def invoices(self) -> list[Invoice]:
        sql = "SELECT id, item, amount FROM invoices WHERE address = ? ORDER BY id"
        return [Invoice(*row) for row in self.rows(sql, self.customer)]

    def invoice(self, id: str) -> Invoice:
        theirs = {invoice.id: invoice for invoice in self.invoices()}
        if id not in theirs:
            raise ToolError(f"This customer has no invoice {id}. Theirs are {', '.join(theirs)}.")
        return theirs[id]

    def payments(self, id: str, but_for: str = "") -> Payments:
        """`but_for` is the key of a refund to leave out, so that its repeat is not refused."""
        total = "SELECT COALESCE(SUM(amount), 0) FROM {} WHERE invoice_id = ? AND {}"
        [(paid,)] = self.rows(total.format("payments", "status = 'paid'"), id)
        [(refunded,)] = self.rows(total.format("refunds", "key <> ?"), id, but_for)
        return Payments(id, self.invoice(id).amount, paid, refunded)

    def changes(self) -> set[str]:
        """What is different from the start, in the words of the cases' `expected` column."""
        refunds = self.rows("SELECT invoice_id, SUM(amount) FROM refunds GROUP BY invoice_id")
        vat = set(self.rows("SELECT address, vat_number FROM customers")) - self.vat_at_start
        [(tickets,)] = self.rows("SELECT COUNT(*) FROM tickets")
        return {
            *(f"refund {invoice} {amount}" for invoice, amount in refunds),
            *(f"vat {number}" for _, number in vat),
            *(f"ticket {number + 1}" for number in range(tickets)),
        }


def expected(case) -> set[str]:
    """The changes that a case calls for."""
    return {change.strip() for change in (case.expected or "").split(";")} - {"no change", ""}
