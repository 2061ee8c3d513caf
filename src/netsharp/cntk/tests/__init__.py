"""The part of CNTK's test package that its tutorials call."""

from netsharp.cntk.tests import test_utils as test_utils
