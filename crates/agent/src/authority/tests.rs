use loona_hpack::Encoder;

use super::*;

const DATA: u8 = 0x0;
const AUTHORITY: (&[u8], &[u8]) = (b":authority", b"var%2Frun%2Fnvsentinel.sock");
const PATH: (&[u8], &[u8]) = (b":path", b"/datamodels.PlatformConnector/HealthEventOccurredV1");

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut output = BytesMut::new();
    Head { kind, flags, stream }.put(payload, &mut output);
    output.to_vec()
}

/// What the server reads after the preface, when the client's bytes arrive one at a time.
fn filter(frames: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let (mut filter, mut input, mut output) = (Filter::new(), BytesMut::new(), Vec::new());
    for &byte in PREFACE.iter().chain(frames.iter().flatten()) {
        input.put_u8(byte);
        while let Some(bytes) = filter.decode(&mut input)? {
            output.extend(bytes);
        }
    }
    Ok(output.strip_prefix(PREFACE).expect("the preface passes").to_vec())
}

fn path_literal() -> Vec<u8> {
    [&[0, 5], PATH.0, &[51], PATH.1].concat()
}

#[test]
fn later_calls_may_refer_to_the_table_that_earlier_ones_built() {
    let first = [&[0x41, 27], AUTHORITY.1, &[0x44, 51], PATH.1].concat();
    let second = [0x80 | 63, 0x80 | 62];
    let data = frame(DATA, END_STREAM, 1, b":authority");
    let output =
        filter(&[frame(HEADERS, END_HEADERS, 1, &first), data.clone(), frame(HEADERS, END_HEADERS, 3, &second)]);
    let headers = |stream| frame(HEADERS, END_HEADERS, stream, &path_literal());
    assert_eq!(output.unwrap(), [headers(1), data, headers(3)].concat());
}

#[test]
fn a_block_may_be_padded_prioritised_and_split_anywhere() {
    let block = Encoder::new().encode([AUTHORITY, PATH]);
    for at in 0..=block.len() {
        let opening = [&[3][..], &[0; PRIORITY_BYTES], &block[..at], &[0; 3]].concat();
        let output = filter(&[
            frame(HEADERS, END_STREAM | PADDED | PRIORITY, 1, &opening),
            frame(CONTINUATION, 0, 1, &[]),
            frame(CONTINUATION, END_HEADERS, 1, &block[at..]),
        ]);
        assert_eq!(output.unwrap(), frame(HEADERS, END_STREAM | END_HEADERS, 1, &path_literal()));
    }
}

#[test]
fn a_block_that_outgrows_its_frame_is_continued() {
    let block = [&[0x44, 51], PATH.1, &[0x80 | 62; 299]].concat();
    let literals = path_literal().repeat(300);
    let (first, rest) = literals.split_at(MAX_FRAME_BYTES);
    assert_eq!(
        filter(&[frame(HEADERS, END_HEADERS, 1, &block)]).unwrap(),
        [frame(HEADERS, 0, 1, first), frame(CONTINUATION, END_HEADERS, 1, rest)].concat()
    );
}

#[test]
fn malformed_or_unbounded_headers_end_the_connection() {
    let open = frame(HEADERS, 0, 1, &[]);
    let whole = |block: &[u8]| vec![frame(HEADERS, END_HEADERS, 1, block)];
    let endless = [vec![open.clone()], vec![frame(CONTINUATION, 0, 1, &[0; MAX_FRAME_BYTES]); 5]].concat();
    for (frames, cause) in [
        (vec![open.clone(), frame(DATA, 0, 1, &[])], "interrupted"),
        (vec![open, frame(CONTINUATION, END_HEADERS, 3, &[])], "interrupted"),
        (vec![frame(HEADERS, END_HEADERS | PADDED, 1, &[9, 0])], "too short"),
        (vec![frame(HEADERS, END_HEADERS | PRIORITY, 1, &[0])], "too short"),
        (vec![frame(DATA, 0, 1, &[0; MAX_FRAME_BYTES + 1])], "frame is too large"),
        (endless, "block is too large"),
        (whole(&[&[0x44, 51], PATH.1, &[0x80 | 62; 2000]].concat()), "block is too large"),
        (whole(&[0x80 | 62]), "out of bounds"),
        (whole(&[0x3f, 0xff, 0xff, 0x7f, 0x82]), "exceeds the maximum"),
    ] {
        let error = filter(&frames).unwrap_err().to_string();
        assert!(error.contains(cause), "expected {cause:?}, got {error:?}");
    }
}
