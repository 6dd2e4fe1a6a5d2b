"""A target that compiles a flow to one module, with a plain loop for an engine."""

from flowc.targets import Project, Target


class PlainTarget(Target):
    name = "plain"

    def entry(self, graph):
        return "plain_flow.py"

    def generate(self, source):
        text = source.render("flowc_plain", "plain_flow.py.jinja")
        return Project({self.entry(source.graph): text})

    def runner(self, module, **options):
        from flowc_plain.runner import PlainRunner  # only running needs the engine

        return PlainRunner(module, **options)


target = PlainTarget()
