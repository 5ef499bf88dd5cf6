from contextlib import closing

import apsw
import sqlite_vec


def open_sqlite(path):
    database = apsw.Connection(str(path))
    database.enable_load_extension(True)
    database.load_extension(sqlite_vec.loadable_path())
    return closing(database)
