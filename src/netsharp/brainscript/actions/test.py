"""The `test` action, which is also called `eval`."""

from netsharp.brainscript.actions.action import Action, Session
from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.limits import MAX_MINIBATCH_VALUES
from netsharp.brainscript.network import Network, load_network
from netsharp.brainscript.places import fail
from netsharp.brainscript.sgd import epoch_size_in, minibatch_place
from netsharp.cntk import Variable
from netsharp.frontends.codes import Code


class Inference(Action):
    """An action that passes a reader's samples, in their order, through a saved model."""

    def __init__(self, name: str, block: Block, session: Session) -> None:
        super().__init__(name, block, session)
        sizes = block.find("minibatchSize")
        self.size = sizes.counts(1, MAX_MINIBATCH_VALUES)[0] if sizes else 2048
        self.samples = epoch_size_in(block)
        """0 for all."""
        self.data = self.reader()
        self.expected = self.nodes_in(self.expected_network())
        self.data.check(self.expected.values())

    def nodes_in(self, network: Network) -> dict[str, Variable]:
        raise NotImplementedError


class Test(Inference):
    def nodes_in(self, network: Network) -> dict[str, Variable]:
        """Unlike in CNTK, the criteria stay where `evalNodeNames` is given."""
        names = self.block.find("evalNodeNames")
        nodes = network.chosen(names) if names and names.text else network.among(network.evaluations)
        if not nodes and not network.criteria:
            message = "this model has no criterion or evaluation node"
            fail(Code.STRUCTURE, message, self.model.place, "name nodes in `evalNodeNames`")
        return network.among(network.criteria) | nodes

    def run(self) -> None:
        nodes, feed = self.nodes_in(load_network(self.model.path())), self.opened(self.data, in_order=True)
        samples = self.samples or feed.source.samples_per_sweep
        passes = self.passes(nodes, feed, min(self.size, samples), minibatch_place(self.block))
        self.session.results.test = means = self.means(nodes, passes, samples)
        self.listener.tested(self.name, samples, means)
