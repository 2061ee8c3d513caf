import pytest

from netsharp.brainscript import run
from netsharp.brainscript.commands import read_config


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a=1;A = two words # remark", "two words"),
        ('a = "x ; # y" ; b = 2', "x ; # y"),
        ("a = 'train'", "train"),
        ("a = 1#INF", "1#INF"),
        ("a = C:\\it's\\x", "C:\\it's\\x"),
        ('root = ".." ; Dir = "$ROOT$/d"\r\na = "$dir$/$n$.txt" ; n = 3', "../d/3.txt"),
        ("\ufeff# (unbalanced\n\n;;a\u00a0=\t5;#more {", "5"),
        ("unused = [ F(x) = [ y = x ] ]\na = 1", "1"),
    ],
)
def test_values(block_of, text, value):
    assert block_of(text).text("a") == value


@pytest.mark.parametrize(
    ("text", "items"), [("3*2:5", "3 3 5"), ("(a : 'b')", "a b"), ("$n$*$n$", "2 2"), ("W0*x:b*0", "W0*x")]
)
def test_lists(block_of, text, items):
    assert block_of(f"n = 2 ; a = {text}").require("a").items() == items.split()


def test_blocks_merge_and_see_the_settings_around_them(block_of):
    top = block_of("n = 1 ; k = 7 ; B =\n{ a = 1 ; C = [ n = $n$0 ; m = 2 ] }", "b=[c=[m=3]]", "k=8")
    inner = top.require("B").block.require("C").block
    assert [inner.text(key) for key in "anmk"] == ["1", "10", "3", "8"]


def test_files_combine(folder):
    (folder / "more").mkdir()
    (folder / "more" / "a.cntk").write_text("x = 1 ; y = 1\ninclude = b.cntk\nz = 3")
    (folder / "more" / "b.cntk").write_text("y = 2 ; z = 2")
    (folder / "d.cntk").write_text("w = 4")
    top = read_config("configFile=more/a.cntk+d.cntk", ("x=0",))
    assert [top.text(key) for key in "xyzw"] == ["0", "2", "3", "4"]


def test_an_error_shows_its_place(refusal):
    assert refusal("maxEpochs = 4 ;", "maxEpochs = 4 ;\n  momentumPerMb = 0 ; L2Weight = 1 ;") == (
        "error[N014]: `L2Weight` is not a supported setting of `SGD`\n"
        "  c.cntk:15:23 |   momentumPerMb = 0 ; L2Weight = 1 ; minibatchSize = 16 ; "
        "learningRatesPerSample = 0.02 }\n"
        "               |                       ^^^^^^^^\n"
        "help: did you mean `L2RegWeight`?"
    )


@pytest.mark.parametrize(
    ("old", "new", "code", "message"),
    [
        ("Train:Test", "Train:Tset", 31, "did you mean `Test`?"),
        ('"out/net"', '"out/net', 1, "never closed"),
        ('"out/net"', "\u201cout/net\u201d", 1, "curly quotes"),
        ('"out/net"', "$outDir$/net", 11, "pass outDir=..."),
        ('"out/net"', "$a$ ; a = $b$ ; b = $a$", 15, "a -> b -> a"),
        ('"out/net"', "train.ctf ; makeMode = false", 31, "would overwrite train.ctf"),
        ('"out/net"', ".", 31, "it is a folder"),
        ("command", "// note\ncommand", 1, "only `#` starts a comment"),
        ("command =", "command", 2, "expected `=`"),
        ("command", "include = c.cntk\ncommand", 15, "c.cntk -> c.cntk"),
        ("command", "include = none.cntk\ncommand", 31, "no file `none.cntk`"),
        ('"train.ctf" }', '"train.ctf"', 2, "this `{` is never closed"),
        ('"train.ctf" }', '"train.ctf" }}', 2, "closes nothing"),
        ("Input {2}", "Input {(2}", 2, "this `(` is never closed"),
        ("maxEpochs = 4 ;", "maxEpochs = 4", 20, "put `;` or a line end"),
        ("maxEpochs", "maxEpoch", 14, "did you mean `maxEpochs`?"),
        ("0.02", "1e-10:0.02", 20, "nothing would be learned"),
        ("0.02", "0,02", 20, "a point before decimals"),
        ("0.02", "0.02 ; learningRatesPerMB = 1", 10, "cannot both be given"),
        ("0.02", "0.02 ; momentumPerMB = 1", 20, "below 1"),
        ("0.02", "0.02 ; gradUpdateType = adam", 4, "it may be"),
        ("0.02", "0.02 ; AutoAdjust = [ autoAdjustLR = adjustAfterEpochs ]", 4, "`adjustAfterEpoch`?"),
        ("command", "truncated = true ; truncationLength = 5\ncommand", 4, "would round `minibatchSize`"),
        ("command", "truncated = true ; truncationLength = 4\ncommand", 4, "would rescale"),
        ('file = "train.ctf"', 'file = "train.ctf" ; truncated = true', 4, "would change the result"),
        ("command", "precision = double\ncommand", 4, "pass precision=float"),
        ('"test"', '"cv"', 4, "`cv` is not supported"),
        ("CNTKTextFormatReader", "UCIFastReader", 4, "`UCIFastReader` is not supported"),
        ("BrainScriptNetworkBuilder", "NDLNetworkBuilder", 4, "NDL"),
        ("dim = 2", "dim = 4", 40, "this stream is [4], but the input `x` is [2]"),
        ("{ x = {", "{ features = {", 40, "no stream for the input `x`"),
        ('"test.ctf"', '"tset.ctf"', 41, "there is no file tset.ctf"),
        ('"test" ;', '"test" ; evalNodeNames = err ;', 12, "did you mean `errs`?"),
        ('"test" ;', '"test" ; evalNodeName = ce ;', 14, "did you mean `evalNodeNames`?"),
        ('"test" ;', '"test" ; BrainScriptNetworkBuilder = {} ;', 4, "comes from `modelPath`"),
        ("command", "trainCriterionNodeName = errs\ncommand", 4, "would change the result"),
        ('"train"\n', '"train" ; useDropConnect = true\n', 14, "not a supported setting of `Train`"),
        ("command = Train", "nodeUnitTest = true\ncommand = Train:Write", 4, "would change the result"),
        ('"test" ;', '"test" ; epochSize = 1000000000000 ;', 20, "1,000,000,000"),
        ("criterionNodes = (ce)", "", 31, "no criterion"),
    ],
)
def test_a_mistake_is_found_before_any_training(refusal, folder, old, new, code, message):
    shown = refusal(old, new)
    assert shown.startswith(f"error[N{code:03}]") and message in shown and shown.count("error[") == 1
    assert not (folder / "out" / "net").exists()


def test_a_typed_setting_that_counts_for_nothing_is_pointed_out(folder, heard):
    assert len(run("c.cntk", "maxEpochs=1", "deviceId=0", "makeMod=false", listener=heard).history) == 4
    assert "`Train=[SGD=[maxEpochs=...]]`" in heard.lines[0] and "did you mean `makeMode`?" in heard.lines[1]
    assert len(heard.lines) == 2


def test_a_slip_in_the_top_block_is_pointed_out_and_an_unused_variable_is_not(folder, heard):
    config = folder / "c.cntk"
    config.write_text(
        "dropoutRat = 0.5 ; logDir = logs\n"
        + config.read_text().replace('"train"\n', '"train" ; title = one ; stderr = "$title$.log"\n')
    )
    run(config, listener=heard)
    (line,) = heard.lines
    assert "did you mean `dropoutRate`?" in line


def test_the_config_may_be_named_after_a_setting(folder):
    assert len(run("Train=[SGD=[maxEpochs=2]]", "ConfigFile=c.cntk", "command=Train").history) == 2
