from tests.conformance import auditor, crowd, worker
from tests.conformance.generator import generate

SEED, SAMPLE = 1, 100


def test_the_audit_agrees_with_a_real_worker_on_generated_cases(php, valkey):
    results = crowd.compare([generate(SEED, number) for number in range(SAMPLE)], php, valkey)

    def having(status):
        return [result for result in results if result.status == status]

    assert having("no verdict") == []
    assert [auditor.describe(*found) for found in results if auditor.disagreement(*found)] == []
    assert min(len(having("harmful blocked")), len(having("fine passed"))) >= SAMPLE * 0.3

    # Sharing an app with other cases changes neither the worker's verdict nor the audit's.
    for case, outcome, answer in having("harmful blocked")[:2] + having("fine passed")[:2]:
        assert worker.judge(case, php, valkey) == outcome
        assert auditor.audit(case, php, valkey).blocking == [
            finding | {"queues": ["redis:default"]} for finding in answer.blocking
        ]


def test_a_seed_and_a_number_name_one_case():
    assert generate(SEED, 7) == generate(SEED, 7)
    assert len({generate(seed, 7).title for seed in range(20)}) > 15
