//! Seeded damage to a good input, for every parser to survive.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

const PUNCTUATION: &[u8] = b"-,;:=.x \t\r\n\"'#[]\0\x1b";

const WORDS: [&str; 6] = ["e99", "label", "same", "é", "İ", "\u{feff}"];

/// Numbers at the edges of types and of limits.
const NUMBERS: &str = "0 1 2 3 -1 0.5 1e-300 1e300 nan inf 256 536870912 2147483648 4294967295 \
                       4294967296 1099511627776 9223372036854775808 18446744073709551615";

/// `usual` damaged copies of `good`. `MUTATIONS=100 cargo test mutations` makes 100 times as many.
pub fn mutations(good: &[u8], usual: usize) -> impl Iterator<Item = Vec<u8>> {
    let times = std::env::var("MUTATIONS").map_or(1, |times| times.parse().unwrap());
    let mut random = Pcg64::seed_from_u64(good.len() as u64);
    (0..usual * times).map(move |_| {
        let mut bytes = good.to_vec();
        for _ in 0..*[1, 1, 2, 3].choose(&mut random).unwrap() {
            damage(&mut bytes, &mut random);
        }
        bytes
    })
}

fn damage(bytes: &mut Vec<u8>, random: &mut Pcg64) {
    let mut start = random.random_range(0..=bytes.len());
    let mut end = bytes.len().min(start + random.random_range(0..4));
    let new = match random.random_range(0..16) {
        0 => return bytes.truncate(start),
        1 => vec![],
        2 | 3 => vec![random.random(); end - start],
        4 | 5 => vec![*PUNCTUATION.choose(random).unwrap()],
        6 => WORDS.choose(random).unwrap().as_bytes().to_vec(),
        7 => bytes[random.random_range(0..=start)..].iter().take(12).copied().collect(),
        // Another number in a number's place keeps the syntax, and so gets furthest.
        _ => {
            start += bytes[start..].iter().position(u8::is_ascii_digit).unwrap_or(0);
            end = start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let numbers = Vec::from_iter(NUMBERS.split(' '));
            numbers.choose(random).unwrap().as_bytes().to_vec()
        }
    };
    bytes.splice(start..end, new);
}

/// As [`mutations`], of the header of a safetensors file, whose stated length is kept right.
pub fn header_mutations(file: &[u8], usual: usize) -> impl Iterator<Item = Vec<u8>> {
    let len = u64::from_le_bytes(file[..8].try_into().unwrap());
    let (header, data) = file[8..].split_at(len as usize);
    let whole =
        |header: Vec<u8>| [&(header.len() as u64).to_le_bytes(), &header[..], data].concat();
    mutations(header, usual).map(whole)
}
