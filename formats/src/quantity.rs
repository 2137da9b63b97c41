//! Kubernetes' amounts, such as `500m` or `2Gi`.

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", (1_u64 << 10) as f64),
    ("Mi", (1_u64 << 20) as f64),
    ("Gi", (1_u64 << 30) as f64),
    ("Ti", (1_u64 << 40) as f64),
    ("Pi", (1_u64 << 50) as f64),
    ("Ei", (1_u64 << 60) as f64),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// The amount in thousandths, and at most `i64::MAX`. None unless it is a number from 0 up.
pub fn thousandths(quantity: &str) -> Option<i64> {
    let mut suffixes = SUFFIXES.into_iter();
    let scaled =
        suffixes.find_map(|(suffix, factor)| Some((quantity.strip_suffix(suffix)?, factor)));
    let (number, factor) = scaled.unwrap_or((quantity, 1.0));
    let number = number
        .parse::<f64>()
        .ok()
        .filter(|it| it.is_finite() && *it >= 0.0)?;
    Some((number * factor * 1e3).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_the_api_server_writes_is_read() {
        let forms = ["0", "8", "1500m", "1k", "1e3", "2Gi", "1E", "1.5Ki"];
        let expected = [
            0,
            8000,
            1500,
            1_000_000,
            1_000_000,
            2000 << 30,
            i64::MAX,
            1_536_000,
        ];
        assert_eq!(forms.map(thousandths), expected.map(Some));
        assert_eq!(["", "-1", "Gi", "inf", "1GB"].map(thousandths), [None; 5]);
    }
}
