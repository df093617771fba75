"""The methods that `deploykit fix` writes where no PHP type can tell old ids from new ones.

The writer puts a mark before the ids of new jobs, and the finder looks any other id up where the
rows used to be. It does so only while the writer is there, so they can be removed one at a time.
"""

import re
from typing import NamedTuple

from deploykit.audit.payloads.shapes import Model

_MARK = re.compile(rb"Key\\\w+\.\w+:")
_WRITER = """\
public function getQueueableId()
{
    return %s;
}"""
# Laravel sorts a collection by the present key, so it is handed rows that are sorted already.
_FINDER = """\
public function newQueryForRestoration($ids)
{
    $mark = '%(mark)s';
    $isMarked = fn ($id) => is_string($id) && strpos($id, $mark) === 0;
    [$new, $old] = collect(is_array($ids) ? $ids : [$ids])->partition($isMarked);

    if ($new->isEmpty() && ! $isMarked($this->getQueueableId())) {
        return parent::newQueryForRestoration($ids);
    }

    $new = $new->map(fn ($id) => substr($id, strlen($mark)));
    $old = $old->map(fn ($id) => (string) $id);
    $present = parent::newQueryForRestoration(is_array($ids) ? $new->all() : $new->first());
%(former)s

    if (! is_array($ids)) {
        return $new->isEmpty() ? $former : $present;
    }

    $rows = $this->newCollection();

    foreach ($new->isEmpty() ? [] : $present->useWritePdo()->get() as $row) {
        $rows[$mark.$row->getKey()] = $row;
    }

    foreach ($old->isEmpty() ? [] : $former->useWritePdo()->get() as $row) {
        $rows[%(id)s] = $row;
    }

    // Answers Laravel's ->useWritePdo()->get()->keyBy->getKey() with the rows by their queued ids.
    return new class($rows)
    {
        public $keyBy;

        private $rows;

        public function __construct($rows)
        {
            [$this->keyBy, $this->rows] = [$this, $rows];
        }

        public function useWritePdo()
        {
            return $this;
        }

        public function get()
        {
            return $this;
        }

        public function getKey()
        {
            return $this->rows;
        }
    };
}"""
_IN_COLUMN = """\
    $former = $this->newQueryWithoutScopes()->whereIn($this->qualifyColumn('%(column)s'), $old);"""
_IN_TABLE = """\
    $former = (clone $this)->setTable('%(table)s')->newQueryWithoutScopes()
        ->whereIn('%(table)s.%(column)s', $old);"""
_IN_COPY = """\
    $copied = $old->isEmpty() ? $old : $this->getConnection()->table('%(copy)s')
        ->useWritePdo()->whereIn('%(column)s', $old)->pluck('%(column)s', 'present_key');
    $former = $this->newQueryWithoutScopes()
        ->whereIn($this->getQualifiedKeyName(), $copied->keys()->map(fn ($id) => (string) $id));"""
_PARAMETERS = {
    "mark": r"\$mark='([\w\\.:]+)'",
    "column": r"(?:qualifyColumn\('|pluck\('|whereIn\('\w+\.)(\w+)'",
    "table": r"setTable\('(\w+)'",
    "copy": r"->table\('(\w+)'",
}


def mark_for(table: str, key: str) -> str:
    """It begins like a class's name, so the audit reads such ids by value: see readings.py."""
    return f"Key\\{table}.{key}:"


def mark_of(queued_id: object) -> str:
    found = _MARK.match(queued_id) if isinstance(queued_id, bytes) else None
    return found[0].decode() if found else ""


class MarkedKey(NamedTuple):
    mark: str
    column: str  # in which unmarked ids are looked up
    table: str = ""  # that has the column, if the model has left it
    copy: str = ""  # or a table that pairs the column's values with the present keys
    has_writer: bool = True

    @classmethod
    def named_in(cls, finder: str) -> "MarkedKey":
        """A guess from code without its spaces, to be compared with what that would write."""
        found = (re.search(it, finder) for it in _PARAMETERS.values())
        mark, column, table, copy = (it[1] if it else "" for it in found)
        return cls(mark, column, table, copy)

    def writer(self) -> str:
        """A row of the old table that a job queues again has to be found there again."""
        marked = f"'{self.mark}'.$this->getKey()"
        stays = f"$this->getTable() === '{self.table}'\n        ? $this->getKey()\n        : "
        return _WRITER % (stays + marked if self.table else marked)

    def finder(self) -> str:
        former = _IN_TABLE if self.table else _IN_COPY if self.copy else _IN_COLUMN
        its_id = f"$row->getRawOriginal('{self.column}')"
        return _FINDER % {
            "mark": self.mark,
            "former": former % self._asdict(),
            "id": "$copied[$row->getKey()]" if self.copy else its_id,
        }

    def takes(self, model: Model) -> bool:
        return self.has_writer and "" in model.marks
