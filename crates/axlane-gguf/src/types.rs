//! The numbers by which a file names the types of its tensors.

use axlane_tensor::Encoding;

pub(crate) const ENCODINGS: [(u32, Encoding); 15] = [
    (0, Encoding::F32),
    (1, Encoding::F16),
    (2, Encoding::Q4_0),
    (3, Encoding::Q4_1),
    (6, Encoding::Q5_0),
    (7, Encoding::Q5_1),
    (8, Encoding::Q8_0),
    (10, Encoding::Q2K),
    (11, Encoding::Q3K),
    (12, Encoding::Q4K),
    (13, Encoding::Q5K),
    (14, Encoding::Q6K),
    (20, Encoding::Iq4Nl),
    (23, Encoding::Iq4Xs),
    (30, Encoding::Bf16),
];

/// The types that are not implemented, which a refusal names.
const OTHERS: [(u32, &str); 23] = [
    (9, "Q8_1"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (24, "I8"),
    (25, "I16"),
    (26, "I32"),
    (27, "I64"),
    (28, "F64"),
    (29, "IQ1_M"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (39, "MXFP4"),
    (40, "NVFP4"),
    (41, "Q1_0"),
    (42, "Q2_0"),
];

/// The encoding with this number, or else what to say of a tensor that has it.
pub(crate) fn encoding(number: u32) -> Result<Encoding, String> {
    ENCODINGS.iter().find(|known| known.0 == number).map(|known| known.1).ok_or_else(|| {
        let name = OTHERS.iter().find(|other| other.0 == number).map_or(number.to_string(), |other| other.1.to_owned());
        let known = ENCODINGS.map(|known| known.1.name().to_uppercase()).join(", ");
        format!("has the type {name}, but only these are implemented: {known}")
    })
}
