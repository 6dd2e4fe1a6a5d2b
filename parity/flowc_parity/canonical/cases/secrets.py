"""A secret's bare value is masked wherever it would be shown."""

from typing import Any
from urllib.parse import urlencode

from pydantic import BaseModel, SecretStr

from flowc import Approve, Context, Flow, tool
from flowc_parity.canonical.expected import approval, done, failed, paused, question
from flowc_parity.canonical.kit import Kit, Logged
from flowc_parity.canonical.script import Resume, Run, case

KEY, MASK = "sk-Zx81/Qp+77", "**********"


class Keyed(Logged):
    key: SecretStr = SecretStr(KEY)


class Login(BaseModel):
    header: str


@case(
    paused(
        "",
        approval(
            "f:a:1",
            "send",
            login=Login(header=f"Bearer {MASK}"),
            pair=("user", MASK),
            tags={MASK},
            body=MASK.encode(),
        ),
        also="a",
    ),
    Resume(Approve()),
    done("a", also="a real"),
)
def in_arguments_of_any_type(kit: Kit) -> Flow[Any]:
    @tool(confirm=True)
    def send(login: Login, pair: tuple[str, str], tags: set[str], body: bytes) -> None:
        given = {login.header.split()[1], pair[1], *tags, body.decode()}
        kit.count("real" if given == {KEY} else "masked")

    async def a(s: Keyed, ctx: Context) -> None:
        key = s.key.get_secret_value()
        login = Login(header=f"Bearer {key}")
        await ctx.call(send, login=login, pair=("user", key), tags={key}, body=key.encode())

    return kit.flow("a -> END", Keyed, a=a)


@case(
    paused(
        "",
        question("f:a:1", f"Is {MASK} right?", [MASK]),
        also="a",
        events={"a": ["node.started", f"progress 'using {MASK}'", "node.paused"]},
    )
)
def in_progress_and_questions(kit: Kit) -> Flow[Any]:
    async def a(s: Keyed, ctx: Context) -> None:
        ctx.progress(f"using {(key := s.key.get_secret_value())}")
        await ctx.ask(f"Is {key} right?", payload=[key])

    return kit.flow("a -> END", Keyed, a=a)


@case(failed("", "node", "a", also="a", says=f"401 for /?key={MASK}"))
def url_encoded_in_an_error(kit: Kit) -> Flow[Any]:
    def a(s: Keyed) -> None:
        raise ConnectionError(f"401 for /?{urlencode({'key': s.key.get_secret_value()})}")

    return kit.flow("a -> END", Keyed, a=a)


@case(
    Run({"key": "1234"}),
    paused("", approval("f:a:1", "pay", amount=f"{MASK}000"), also="a", key=SecretStr("1234")),
    Run(),
    paused("", approval("f:a:1", "pay", amount="1234000"), also="a"),
)
def only_a_runs_own_secrets_are_masked(kit: Kit) -> Flow[Any]:
    pay = tool(lambda amount: None, name="pay", confirm=True)

    async def a(s: Keyed, ctx: Context) -> None:
        await ctx.call(pay, amount="1234000")

    return kit.flow("a -> END", Keyed, a=a)
