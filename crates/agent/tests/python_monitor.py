"""Reports to an agent as a stock Python monitor does: grpcio, with no channel options.

Usage: python_monitor.py SOCKET BATCH

BATCH is a file holding a serialised HealthEvents message. Exits non-zero if a call goes wrong.
"""

import sys
from pathlib import Path

import grpc

METHOD = "/datamodels.PlatformConnector/HealthEventOccurredV1"


def call(channel: grpc.Channel) -> "grpc.UnaryUnaryMultiCallable[bytes, bytes]":
    return channel.unary_unary(METHOD)


def expect_refusal(channel: grpc.Channel, request: bytes, code: grpc.StatusCode) -> None:
    try:
        call(channel)(request, timeout=60)
    except grpc.RpcError as error:
        if error.code() != code:
            raise
    else:
        sys.exit(f"expected {code}, but the call was acknowledged")


def main(socket: str, batch: bytes) -> None:
    target = f"unix://{socket}"

    # The GPU monitor's way.
    for _ in range(3):
        with grpc.insecure_channel(target) as channel:
            call(channel)(batch, timeout=60)

    # Later calls name their headers by index into a table that the first one built.
    with grpc.insecure_channel(target) as channel:
        for size in (1, 100, 3000, 6000):
            call(channel)(batch, timeout=60, metadata=(("authorization", "Bearer " + "x" * size),))
        expect_refusal(channel, b"\xff\xff\xff", grpc.StatusCode.INTERNAL)
        expect_refusal(channel, bytes(2 << 20), grpc.StatusCode.OUT_OF_RANGE)
        for future in [call(channel).future(batch, timeout=60) for _ in range(50)]:
            future.result()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).read_bytes())
