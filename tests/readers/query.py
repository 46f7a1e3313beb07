"""Runs the SQL on standard input in DuckDB, and prints the rows as JSON."""

import json
import sys

import duckdb

print(json.dumps(duckdb.sql(sys.stdin.read()).fetchall()))
