"""The pytest plugin, in a pytest of its own."""

import subprocess
import sys


def pytest_says(*args):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--disable-plugin-autoload",
        "-p",
        "flowc",
        *args,
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def test_scenarios_and_the_fixture_run_on_each_target(project):
    project.scenarios("""
        - {name: right, live: quote, expect: {pending: send}}
        - {name: wrong, stubs: {quote: 3}, expect: {pending: send, state: {price: 4}}}
    """)
    project.write(
        "test_own.py",
        """
        from shop import flow

        from flowc_parity import Scenario, assert_parity

        def test_own(flowc_target):
            scenario = Scenario(flow=flow, live="quote", expect={"pending": "send"})
            assert_parity(scenario, flowc_target)
        """,
    )
    said = pytest_says("--flowc-target", "langgraph", "--flowc-seed", "3")
    for target in ("local", "langgraph"):
        assert f"shop.scenarios.yaml::right[{target}] PASSED" in said
        assert f"shop.scenarios.yaml::wrong[{target}] FAILED" in said
        assert f"test_own.py::test_own[{target}] PASSED" in said
    assert "At step 1, node 'price', field 'price'" in said
    assert "--flowc-seed 3" in said
    assert "2 failed, 4 passed" in said


def test_a_broken_file_is_a_collection_error(project):
    project.scenarios("\n- nmae: x")
    assert "shop.scenarios.yaml:3: there is no key 'nmae' here" in pytest_says()


def test_a_python_scenario_file_can_be_named(project):
    project.write(
        "shop.scenarios.py",
        """
        from shop import flow

        from flowc_parity import Scenario

        cheap = Scenario(flow=flow, name="cheap", stubs={"quote": 3}, expect={"pending": "send"})
        """,
    )
    assert " 1 passed in " in pytest_says("shop.scenarios.py", "--flowc-target", "local")


def test_a_run_that_has_no_use_for_it_imports_nothing(project):
    project.write(
        "test_plain.py",
        """
        import sys

        def test_plain():
            ours = {name for name in sys.modules if name.startswith(("flowc", "ruamel"))}
            parts = ["", ".plugin", ".scenarios", ".scenarios.naming"]
            assert ours == {f"flowc_parity{part}" for part in parts}
        """,
    )
    assert "1 passed" in pytest_says()
