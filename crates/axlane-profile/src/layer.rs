//! Finding the layer in a path such as `encoder.layer.3.attention` or `/layer1/conv2/Conv`.

const SEPARATORS: [char; 2] = ['.', '/'];

/// The path up to its first part that ends in a digit, if there is one.
pub(crate) fn numbered_layer(path: &str) -> Option<&str> {
    let path = path.trim_start_matches(SEPARATORS);
    let ends = path.match_indices(SEPARATORS).map(|(at, _)| at).chain([path.len()]);
    ends.map(|end| &path[..end]).find(|layer| layer.ends_with(|last: char| last.is_ascii_digit()))
}

/// The numbered layer, or else the path's first part.
pub(crate) fn layer_of(path: &str) -> &str {
    numbered_layer(path).or_else(|| path.split(SEPARATORS).find(|part| !part.is_empty())).unwrap_or("(no layer)")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_layer_ends_at_the_first_number() {
        for (path, layer) in [
            ("model.layers.12.mlp.fc1", "model.layers.12"),
            ("/encoder/layer.0/attention/MatMul_1", "encoder/layer.0"),
            ("/layer1/layer1.0/conv1/Conv", "layer1"),
            ("блок3", "блок3"),
            ("/embeddings/LayerNorm", "embeddings"),
            ("/", "(no layer)"),
        ] {
            assert_eq!(super::layer_of(path), layer);
        }
    }
}
