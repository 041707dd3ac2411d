//! Parquet's hybrid of run-length encoding and bit packing, which holds dictionary keys and NULL marks.

/// Replaces `numbers` with the first `count` in `data`, each `width` bits wide. `None` if there are fewer.
pub fn decode(mut data: &[u8], width: u8, count: usize, numbers: &mut Vec<u32>) -> Option<()> {
    let width = usize::from(width);
    let mask = u64::from(u32::MAX).checked_shr(32_u32.checked_sub(width as u32)?)?;
    numbers.clear();
    numbers.reserve(count);
    while numbers.len() < count {
        let (header, wanted) = (varint(&mut data)?, count - numbers.len());
        if header & 1 == 0 {
            let (value, rest) = data.split_at_checked(width.div_ceil(8))?;
            numbers.extend(std::iter::repeat_n(word(value) as u32, wanted.min(header >> 1)));
            data = rest;
            continue;
        }
        let packed = wanted.min((header >> 1) * 8);
        if data.len() * 8 < packed * width {
            return None;
        }
        // Eight numbers take `width` bytes. With room to spare behind those, no read needs a check.
        let mut done = 0;
        while let Some(bytes) =
            data.get(done / 8 * width..).and_then(<[u8]>::first_chunk::<40>).filter(|_| done + 8 <= packed)
        {
            let number = |nth: usize| (word(&bytes[nth * width / 8 % 32..]) >> (nth * width % 8) & mask) as u32;
            numbers.extend(std::array::from_fn::<_, 8, _>(number));
            done += 8;
        }
        numbers.extend((done..packed).map(|nth| (word(&data[nth * width / 8..]) >> (nth * width % 8) & mask) as u32));
        data = data.get((header >> 1) * width..).unwrap_or_default();
    }
    Some(())
}

/// The first eight bytes, with zeros for any that are missing.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(chunk) => u64::from_le_bytes(*chunk),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

fn varint(data: &mut &[u8]) -> Option<usize> {
    let length = data.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    let (bytes, rest) = data.split_at(length);
    *data = rest;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn reads_the_example_in_parquets_specification_and_then_a_run() {
        let mut numbers = Vec::new();
        decode(&[0x03, 0b1000_1000, 0b1100_0110, 0b1111_1010, 0x06, 0x05], 3, 10, &mut numbers).unwrap();
        assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 6, 7, 5, 5]);
    }

    #[test]
    fn a_long_packed_run_gives_the_numbers_that_were_packed() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(2);
        for width in 1..=32 {
            let expected: Vec<u32> = (0..500).map(|_| random.random::<u32>() >> (32 - width)).collect();
            let bits: Vec<u32> =
                expected.iter().flat_map(|number| (0..width).map(move |bit| number >> bit & 1)).collect();
            let bytes = bits.chunks(8).map(|byte| byte.iter().rev().fold(0, |all, bit| all << 1 | *bit as u8));
            let (data, mut numbers) = ([63 << 1 | 1].into_iter().chain(bytes).collect::<Vec<u8>>(), Vec::new());
            decode(&data, width, 500, &mut numbers).unwrap();
            assert_eq!(numbers, expected);
        }
    }

    #[test]
    fn any_bytes_give_the_count_or_nothing() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..20_000 {
            let data: Vec<u8> = (0..random.random_range(0..24)).map(|_| random.random()).collect();
            let (count, mut numbers) = (random.random_range(0..64), Vec::new());
            if decode(&data, random.random_range(0..40), count, &mut numbers).is_some() {
                assert_eq!(numbers.len(), count);
            }
        }
    }
}
