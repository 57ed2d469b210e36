"""Pinned transcripts. Mixed wire formats give wrong results, so a change must raise the version."""

import hashlib
import random
import threading

import gmpy2
import numpy as np
import pytest
from phe import paillier as phe

from duobayes.core.batch import Batch
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.counts.shared_moments import SharedMoments
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.merge.private_merge import merge_rows
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.core.learn.shared_arithmetic import SharedArithmetic
from duobayes.core.mpc.products import paillier
from duobayes.core.mpc.products.rlwe import RlweProducts
from duobayes.core.mpc.psi.circuit_psi import build_row_alignment
from duobayes.core.mpc.psi.intersection import reveal_intersection
from duobayes.core.mpc.psi.set_equality import reveal_set_equality
from duobayes.core.site.messages import PROTOCOL_VERSION
from support.pair import run_pair

TRANSCRIPT_DIGESTS = {
    4: {
        "run_search": "e5e7c509253d92ae18c929aadb9239dec3daeba54a32df3fec50acb0f2386255",
        "run_equality": "fcdb0aa3304f5c6e05ea6a4b09652535be9816110300002926e3c83e3c53a940",
        "run_intersection": "90913f1308a56492ea3ea3b124ac3eeb6bb8430dd8a793f9b28d6fe172913d6f",
        "run_alignment": "bddbd415293bc4528ee157ec4da40f5545eb55dbfd79a51d31660fb71baaf907",
        "run_merge": "94cd4231c7ea7222ad8cc91fbaef1f9f3305d94f47454b4af67ddb8978a1acc4",
        "run_paillier_products": "0628635fc6b0346a8404e5e793c1d084f77ec2123df9753f1e187031a8140fd2",
    }
}
ORDER = list("abcde")

_party_state = threading.local()


def make_batch(row_count):
    # Arithmetic in place of a random generator, whose output NumPy does not promise to keep.
    codes = {
        v: (np.arange(row_count) // (n + 1) % (2 + n % 2)).astype(np.uint8)
        for n, v in enumerate(ORDER)
    }
    return Batch(row_count, codes, {name: int(column.max()) + 1 for name, column in codes.items()})


def split_columns(session, batch):
    return [
        batch.select_columns(ORDER[party_id::2])
        for party_id in (session.party_id, 1 - session.party_id)
    ]


def make_ids(id_values):
    return np.sort(np.array([f"id-{id_value}" for id_value in id_values], "S"))


def run_search(session):
    batch = make_batch(20_000)
    local_batch, peer_batch = split_columns(session, batch)
    catalog = Catalog([BatchMetadata("x", batch.row_count, batch.cardinalities)])
    count_provider = SharedMoments(
        session, local_batch, peer_batch.cardinalities, RlweProducts(session, local_batch)
    ).make_count_provider()
    selector = OperatorSelector(Score("k2"), catalog, [count_provider], SharedArithmetic(session))
    StructureSearch(Plan(order=ORDER), catalog).run_search(selector.select_operators)


def run_equality(session):
    assert reveal_set_equality(session, make_ids(range(50)), Disclosure.IDS_EQUAL)


def run_intersection(session):
    local_ids = make_ids(range(20 * session.party_id, 50 + 20 * session.party_id))
    assert (
        reveal_intersection(
            session,
            local_ids,
            50,
            lambda count: None,
            Disclosure.COMMON_COUNT,
            Disclosure.COMMON_IDS,
        ).sum()
        == 30
    )


def run_alignment(session):
    sizes = (50, 70)
    local_ids = make_ids(
        range(20 * session.party_id, 20 * session.party_id + sizes[session.party_id])
    )
    build_row_alignment(session, local_ids, sizes[1 - session.party_id])


def run_merge(session):
    batch_pairs = [
        split_columns(session, make_batch(n).select_columns(names))
        for n, names in ((90, "abcd"), (4, "abe"))
    ]
    assert merge_rows(
        session,
        [local_batch for local_batch, _ in batch_pairs],
        [peer_batch.cardinalities for _, peer_batch in batch_pairs],
    )[1]


def run_paillier_products(session):
    _party_state.random = random.Random(session.party_id)
    local_batch, peer_batch = split_columns(session, make_batch(6))
    products = paillier.PaillierProducts(session, local_batch, paillier.PaillierKeys(session))
    SharedMoments(
        session, local_batch, peer_batch.cardinalities, products
    ).make_count_provider().compute_tables([("a", "b", "c")])


@pytest.fixture
def seeded_paillier(monkeypatch):
    """Paillier uses the operating system's randomness; replace it by a seeded RNG per party."""

    def generate_prime(bit_width):
        return int(
            gmpy2.next_prime(3 << bit_width - 2 | _party_state.random.getrandbits(bit_width - 2))
        )

    monkeypatch.setattr(phe, "getprimeover", generate_prime)
    monkeypatch.setattr(
        phe.PaillierPublicKey, "get_random_lt_n", lambda _: _party_state.random.getrandbits(3000)
    )
    monkeypatch.setattr(paillier.secrets, "randbits", lambda n: _party_state.random.getrandbits(n))


@pytest.mark.usefixtures("seeded_paillier")
@pytest.mark.parametrize(
    "protocol",
    [run_search, run_equality, run_intersection, run_alignment, run_merge, run_paillier_products],
)
def test_transcript_matches_the_digest_pinned_for_the_protocol_version(protocol):
    def record_transcript(session):
        protocol(session)
        return b"".join(session.channel.sent)

    digest = hashlib.sha256(b"".join(run_pair(record_transcript))).hexdigest()
    assert digest == TRANSCRIPT_DIGESTS[PROTOCOL_VERSION][protocol.__name__]
