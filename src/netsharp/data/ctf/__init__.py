"""Shim: run data_imports"""
# ruff: noqa
# fmt: off
