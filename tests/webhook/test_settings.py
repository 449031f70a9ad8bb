"""The settings file."""

import pytest

from cluster.errors import GpupackError
from cluster.settings import Settings


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (path := tmp_path / "settings.yaml").write_text(text, encoding)
        return Settings.load(path)

    return from_text


@pytest.mark.parametrize(
    "text",
    ["", "# nothing\n", "---\n", "{}", "placement:\n  # peakMargin: 1\nselector:", "defaults:\n  models:"],
)
def test_nothing_said_means_the_defaults(load, text):
    assert load(text) == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_as_people_type_them(load, encoding):
    text = "selector: {a/b: true, c: 4}\r\ndefaults: {models: [L4, A10], fraction: 0.5, ignore: false}\r\n"
    settings = load(text, encoding)
    assert settings.selector == {"a/b": "true", "c": "4"}
    assert settings.defaults == {"fraction": "0.5", "models": "L4,A10", "ignore": "false"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mode: dry-run", "mode: Input should be 'enforce' or 'audit'"),
        ("pinning: true", "pinning: Input should be 'none' or 'plugin'"),
        ("schedulername: x", "unknown key 'schedulername'. Did you mean schedulerName?"),
        ("holder: {img: x}", "holder: unknown key 'img'. Did you mean image?"),
        ("holder: x", "holder: accepts a map with the keys image, "),
        ("- mode: audit", "accepts a map with the keys namespace, "),
        ("namespace: GPU Pack", "namespace: 'GPU Pack' is not a Kubernetes name"),
        ("selector: none", "selector: accepts auto, {} for none, or labels"),
        ("selector: {a b: c}", "selector: a b: 'c' is not a label"),
        ("tolerations: {key: a}", "tolerations: Input should be a list"),
        ("tolerations: [{effect: NoSchedule}]", "tolerations.0: give a key"),
        ("tolerations: [{key: 'sku=gpu'}]", "tolerations.0.key: 'sku=gpu' is not a taint's key"),
        ("tolerations: [{key: a, operator: Exists, value: b}]", "a value needs operator: Equal"),
        ("tolerations: [{key: a, tolerationSeconds: 5}]", "needs effect: NoExecute"),
        ("resourceNames: [gpu]", "resourceNames.0: 'gpu' is not a resource name"),
        ("resourceNames: []", "resourceNames: "),
        ("defaults: {memory: 6000}", "defaults: memory: '6000' has no unit"),
        ("defaults: {models: {L4: true}}", "defaults: models: accepts text"),
        ("agent: {sampleSeconds: true}", "agent.sampleSeconds: Input should be a valid number"),
        ("certificates: {caLifetimeSeconds: 60}", "overlapSeconds can be at most a third"),
        ("agent: {sampleSeconds: nan}", "agent.sampleSeconds: Input should be a finite number"),
        ("mode: audit\nmode: enforce", "mode is given twice"),
        ("mode: [", "is not valid YAML"),
    ],
)
def test_a_mistake_names_the_key_and_what_it_accepts(load, text, message):
    with pytest.raises(GpupackError) as refused:
        load(text)
    assert message in str(refused.value)
    assert "\n" not in str(refused.value)


@pytest.mark.parametrize("value", ["true", "True", "on", "yes", "010", "1.10", "1_0", "2026-13-45"])
def test_an_unquoted_label_or_taint_stays_as_typed(load, value):
    settings = load(f"selector: {{gpu: {value}}}\ntolerations: [{{key: gpu, value: {value}}}]")
    assert (settings.selector, settings.tolerations[0].value) == ({"gpu": value}, value)


def test_numbers_and_flags_are_read_as_helm_writes_them(load):
    settings = load(
        "certificates: {lifetimeSeconds: 1e+07}\nplacement: {severalReplicasOnMps: true, shortListAbove: 0}"
    )
    assert settings.certificates.lifetime_seconds == 10_000_000
    assert (settings.placement.several_replicas_on_mps, settings.placement.short_list_above) == (True, 0)


@pytest.mark.parametrize(
    "text",
    [
        "mode: AUDIT\nselector: Auto\nplacement:\n  allocationPolicy: Packed\ntranslate: [HAMi]",
        "mode:\xa0audit\xa0\nplacement:\n\xa0\xa0allocationPolicy:\u202fpacked\ntranslate: [hami]",
        "\u200bmode: audit\u200b\nplacement: {allocationPolicy: 'packed '}\n\ufefftranslate: [hami]",
    ],
    ids=["any case", "no-break spaces", "invisible characters"],
)
def test_text_that_looks_the_same_means_the_same(load, text):
    assert load(text) == Settings(mode="audit", placement={"allocationPolicy": "packed"}, translate=["hami"])


def test_a_tolerations_keywords_are_spelt_as_kubernetes_needs_them(load):
    (toleration,) = load("tolerations: [{key: Team, operator: exists, effect: NOSCHEDULE}]").tolerations
    assert (toleration.key, toleration.operator, toleration.effect) == ("Team", "Exists", "NoSchedule")


def aliases(first, later, levels):
    lines = (f"a{n}: &a{n} {later.replace('*', f'*a{n - 1}')}" for n in range(1, levels))
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("selector: " + "[" * 5000 + "]" * 5000, "nest"),
        ("".join(" " * n + "a:\n" for n in range(1000)), "deeper than the limit of 100 levels"),
        (aliases("x", "[*]", 100), "deeper than the limit of 100 levels"),
        (aliases("x", "[*, *, *, *, *, *, *, *, *]", 12), "aliases expanded it exceeds"),
        (aliases("{a: b}", "{<<: [*, *, *, *]}", 20), "aliases expanded it exceeds"),
        ("selector: &a {b: *a}", "*a refers to no finished value"),
        ("#" * 2**20 + "\n", "larger than the limit of 1 MiB"),
        ("agent: {sampleSeconds: !!int x}", "agent.sampleSeconds: Input should be a valid number"),
        ("selector: !!map x", "expected a mapping node"),
        ("? [a]\n: b", "unhashable key"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_beyond_the_limits_is_refused_with_the_cause(load, text, message):
    with pytest.raises(GpupackError) as refused:
        load(text)
    assert message in str(refused.value)


def test_aliases_within_the_limits_work(load):
    settings = load("tolerations: [&gpu {key: a, effect: NoSchedule}, {<<: *gpu, key: b}]")
    assert [(each.key, each.effect) for each in settings.tolerations] == [
        ("a", "NoSchedule"),
        ("b", "NoSchedule"),
    ]


def test_a_file_in_a_legacy_encoding_names_its_line(load):
    with pytest.raises(GpupackError, match="line 2: not UTF-8"):
        load("mode: audit\n# caf\xe9\n", "cp1252")
