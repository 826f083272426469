"""Lets pickles open that name private classes where release 505a313 kept them."""

import importlib
import sys

import fastrec._schema
from fastrec._schema.columns import Column, Schema, Varying

for _old, _new in {
    "_options": "_base.options",
    "_inference": "_engine.inference",
    "_gather": "_engine.gather",
    "_io.file": "_files.file",
    "_io.sniff": "_files.sniff",
    "_io.store": "_files.store",
    "_order.cursor": "_stream.cursor",
    "_order.fileset": "_engine.catalog",
    "_order.plan": "_engine.planner",
}.items():
    sys.modules[f"fastrec.{_old}"] = importlib.import_module(f"fastrec.{_new}")
vars(sys.modules["fastrec._order.fileset"])["FileSet"] = fastrec._engine.catalog.Catalog
vars(fastrec._schema).update(Column=Column, Schema=Schema, Varying=Varying)
