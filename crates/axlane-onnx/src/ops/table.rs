//! Every operator: its name, its first opset, the most inputs it takes, its importer and its limits.

use axlane_ir::{BinaryFn, NormKind, Reduction, UnaryFn};

use super::{
    Import::{If, Many, One},
    Operator, activations, arrange, attention, conv, einsum,
    elementwise::{self, binary, swapped, unary, variadic},
    indexing, losses, microsoft, norms, packing, pool, products, quantized, random, recurrent, reduce, resize,
    sampling, selection, signal, slicing, sources,
};

const ANY: usize = usize::MAX;

macro_rules! table {
    ($($name:literal, $first_opset:literal, $most_inputs:expr, $import:expr $(, $notes:literal)?;)*) => {
        pub(super) static OPERATORS: &[Operator] = &[$(Operator {
            name: $name,
            first_opset: $first_opset,
            most_inputs: $most_inputs,
            import: $import,
            notes: concat!($($notes)?),
        }),*];
    };
}

table! {
    "Abs", 6, 1, One(|node| unary(node, UnaryFn::Abs));
    "Acos", 7, 1, One(|node| unary(node, UnaryFn::Acos));
    "Acosh", 9, 1, One(|node| unary(node, UnaryFn::Acosh));
    "Add", 7, 2, One(|node| binary(node, BinaryFn::Add));
    "AffineGrid", 20, 2, One(sampling::affine_grid);
    "And", 7, 2, One(|node| binary(node, BinaryFn::And));
    "ArgMax", 1, 1, One(|node| reduce::position(node, Reduction::ArgMax));
    "ArgMin", 1, 1, One(|node| reduce::position(node, Reduction::ArgMin));
    "Asin", 7, 1, One(|node| unary(node, UnaryFn::Asin));
    "Asinh", 9, 1, One(|node| unary(node, UnaryFn::Asinh));
    "Atan", 7, 1, One(|node| unary(node, UnaryFn::Atan));
    "Atanh", 9, 1, One(|node| unary(node, UnaryFn::Atanh));
    "Attention", 23, 7, Many(attention::attention);
    "AveragePool", 7, 1, One(pool::average_pool), "With `ceil_mode` and `count_include_pad`, an overhang counts only in a dilated window.";
    "BatchNormalization", 7, 5, Many(norms::batch_norm), "Training needs opset 14 or later.";
    "Bernoulli", 15, 1, One(random::bernoulli), "Gives the same numbers on every run.";
    "BitCast", 26, 1, One(elementwise::bit_cast);
    "BitShift", 11, 2, One(elementwise::bit_shift);
    "BitwiseAnd", 18, 2, One(|node| binary(node, BinaryFn::And));
    "BitwiseNot", 18, 1, One(|node| unary(node, UnaryFn::Not));
    "BitwiseOr", 18, 2, One(|node| binary(node, BinaryFn::Or));
    "BitwiseXor", 18, 2, One(|node| binary(node, BinaryFn::Xor));
    "BlackmanWindow", 17, 1, One(|node| signal::cosine_window(node, &[0.42, 0.5, 0.08]));
    "Cast", 6, 1, One(elementwise::cast);
    "CastLike", 15, 2, One(elementwise::cast_like);
    "CausalConvWithState", 27, 4, Many(conv::causal_conv);
    "Ceil", 6, 1, One(|node| unary(node, UnaryFn::Ceil));
    "Celu", 12, 1, One(activations::celu);
    "CenterCropPad", 18, 2, One(slicing::center_crop_pad);
    "Clip", 6, 3, One(elementwise::clip);
    "Col2Im", 18, 3, One(conv::col2im);
    "Compress", 9, 2, One(selection::compress);
    "Concat", 4, ANY, One(arrange::concat);
    "Constant", 1, 0, One(sources::constant), "No strings or sparse tensors.";
    "ConstantOfShape", 9, 1, One(sources::constant_of_shape);
    "Conv", 1, 3, One(conv::conv);
    "ConvInteger", 10, 4, One(quantized::conv_integer);
    "ConvTranspose", 1, 3, One(conv::conv_transpose);
    "Cos", 7, 1, One(|node| unary(node, UnaryFn::Cos));
    "Cosh", 9, 1, One(|node| unary(node, UnaryFn::Cosh));
    "CumProd", 26, 2, One(reduce::cumulative_product);
    "CumSum", 11, 2, One(reduce::cumulative_sum);
    "DFT", 17, 3, One(signal::dft), "A matrix product: time and memory grow with the square of the length.";
    "DeformConv", 19, 5, One(sampling::deform_conv), "Up to three spatial axes.";
    "DepthToSpace", 1, 1, One(arrange::depth_to_space);
    "DequantizeLinear", 10, 3, One(quantized::dequantize);
    "Det", 11, 1, One(products::determinant), "The matrices' size must be fixed.";
    "Div", 7, 2, One(|node| binary(node, BinaryFn::Div));
    "Dropout", 7, 3, Many(random::dropout), "In training mode, drops the same elements on every run.";
    "DynamicQuantizeLinear", 11, 1, Many(quantized::dynamic_quantize);
    "Einsum", 12, ANY, One(einsum::einsum), "Multiplies from left to right.";
    "Elu", 6, 1, One(activations::elu);
    "Equal", 7, 2, One(|node| binary(node, BinaryFn::Equal));
    "Erf", 9, 1, One(elementwise::erf);
    "Exp", 6, 1, One(|node| unary(node, UnaryFn::Exp));
    "Expand", 8, 2, One(arrange::expand);
    "Expm1", 29, 1, One(|node| unary(node, UnaryFn::Expm1));
    "EyeLike", 9, 1, One(sources::eye_like);
    "Flatten", 1, 1, One(arrange::flatten);
    "Floor", 6, 1, One(|node| unary(node, UnaryFn::Floor));
    "GRU", 7, 6, Many(recurrent::gru), "Activations: Relu, Tanh, Sigmoid, Softplus.";
    "Gather", 1, 2, One(indexing::gather);
    "GatherElements", 11, 2, One(indexing::gather_elements);
    "GatherND", 11, 2, One(indexing::gather_nd);
    "GeGLU", 29, 2, One(activations::geglu);
    "Gelu", 20, 1, One(activations::gelu);
    "Gemm", 7, 3, One(products::gemm);
    "GlobalAveragePool", 1, 1, One(|node| pool::global(node.input(0)?, Reduction::Mean));
    "GlobalLpPool", 2, 1, One(pool::global_lp_pool);
    "GlobalMaxPool", 1, 1, One(|node| pool::global(node.input(0)?, Reduction::Max));
    "Greater", 7, 2, One(|node| swapped(node, BinaryFn::Less));
    "GreaterOrEqual", 12, 2, One(|node| swapped(node, BinaryFn::LessEqual));
    "GridSample", 16, 2, One(sampling::grid_sample), "Up to three spatial axes.";
    "GroupNormalization", 18, 3, One(norms::group_norm);
    "GroupedMatMul", 29, 4, One(products::grouped_matmul), "Multiplies by every group, then picks.";
    "HammingWindow", 17, 1, One(signal::hamming_window);
    "HannWindow", 17, 1, One(|node| signal::cosine_window(node, &[0.5, 0.5]));
    "HardSigmoid", 6, 1, One(activations::hard_sigmoid);
    "HardSwish", 14, 1, One(|node| unary(node, UnaryFn::HardSwish));
    "Hardmax", 1, 1, One(activations::hardmax);
    "Identity", 1, 1, One(|node| node.input(0));
    "If", 1, 1, If, "Both branches must give the same ranks, unless the condition is known at import.";
    "InstanceNormalization", 6, 3, One(norms::instance_norm);
    "IsInf", 10, 1, One(elementwise::is_inf);
    "IsNaN", 9, 1, One(|node| unary(node, UnaryFn::IsNan));
    "LRN", 1, 1, One(norms::local_response);
    "LSTM", 7, 8, Many(recurrent::lstm), "Activations: Relu, Tanh, Sigmoid, Softplus.";
    "LayerNormalization", 17, 3, Many(norms::layer_norm);
    "LeakyRelu", 6, 1, One(activations::leaky_relu);
    "Less", 7, 2, One(|node| binary(node, BinaryFn::Less));
    "LessOrEqual", 12, 2, One(|node| binary(node, BinaryFn::LessEqual));
    "LinearAttention", 27, 6, Many(recurrent::linear_attention), "The sequence length must be fixed.";
    "Log", 6, 1, One(|node| unary(node, UnaryFn::Log));
    "Log1p", 29, 1, One(|node| unary(node, UnaryFn::Log1p));
    "LogCumSumExp", 29, 1, One(reduce::log_cumulative_sum_exp);
    "LogSoftmax", 1, 1, One(activations::log_softmax);
    "LpNormalization", 1, 1, One(norms::lp_normalization);
    "LpPool", 2, 1, One(pool::lp_pool);
    "MatMul", 1, 2, One(products::matmul);
    "MatMulInteger", 10, 4, One(quantized::matmul_integer);
    "Max", 6, ANY, One(|node| variadic(node, BinaryFn::Max));
    "MaxPool", 1, 1, Many(pool::max_pool);
    "MaxUnpool", 9, 3, One(pool::max_unpool);
    "Mean", 6, ANY, One(elementwise::mean);
    "MeanVarianceNormalization", 9, 1, One(norms::mean_variance_normalization);
    "Min", 6, ANY, One(|node| variadic(node, BinaryFn::Min));
    "Mish", 18, 1, One(activations::mish);
    "Mod", 10, 2, One(elementwise::modulo);
    "Mul", 7, 2, One(|node| binary(node, BinaryFn::Mul));
    "Neg", 6, 1, One(|node| unary(node, UnaryFn::Neg));
    "NegativeLogLikelihoodLoss", 12, 3, One(losses::negative_log_likelihood);
    "NonMaxSuppression", 10, 5, One(selection::non_max_suppression);
    "NonZero", 9, 1, One(selection::non_zero);
    "Not", 1, 1, One(|node| unary(node, UnaryFn::Not));
    "OneHot", 9, 3, One(indexing::one_hot);
    "Or", 7, 2, One(|node| binary(node, BinaryFn::Or));
    "PRelu", 7, 2, One(activations::prelu);
    "Pack", 29, 1, One(packing::pack);
    "Pad", 2, 4, One(slicing::pad);
    "Pow", 7, 2, One(elementwise::pow);
    "QLinearConv", 10, 9, One(quantized::qlinear_conv);
    "QLinearMatMul", 10, 8, One(quantized::qlinear_matmul);
    "QuantizeLinear", 10, 3, One(quantized::quantize);
    "RMSNormalization", 23, 2, One(norms::rms_norm);
    "RNN", 7, 6, Many(recurrent::rnn), "Activations: Relu, Tanh, Sigmoid, Softplus.";
    "RandomNormal", 1, 0, One(random::random_normal), "Gives the same numbers on every run.";
    "RandomNormalLike", 1, 1, One(random::random_normal), "Gives the same numbers on every run.";
    "RandomUniform", 1, 0, One(random::random_uniform), "Gives the same numbers on every run.";
    "RandomUniformLike", 1, 1, One(random::random_uniform), "Gives the same numbers on every run.";
    "Range", 11, 3, One(sources::range);
    "Reciprocal", 6, 1, One(|node| unary(node, UnaryFn::Reciprocal));
    "ReduceL1", 1, 2, One(reduce::l1);
    "ReduceL2", 1, 2, One(reduce::l2);
    "ReduceLogSum", 1, 2, One(reduce::log_sum);
    "ReduceLogSumExp", 1, 2, One(reduce::log_sum_exp);
    "ReduceMax", 1, 2, One(|node| reduce::plain(node, Reduction::Max));
    "ReduceMean", 1, 2, One(|node| reduce::plain(node, Reduction::Mean));
    "ReduceMin", 1, 2, One(|node| reduce::plain(node, Reduction::Min));
    "ReduceProd", 1, 2, One(|node| reduce::plain(node, Reduction::Product));
    "ReduceSum", 1, 2, One(|node| reduce::plain(node, Reduction::Sum));
    "ReduceSumSquare", 1, 2, One(reduce::sum_square);
    "Relu", 6, 1, One(|node| unary(node, UnaryFn::Relu));
    "Reshape", 5, 2, One(arrange::reshape), "A size computed from the inputs' sizes stands for itself, even where it comes to 0.";
    "Resize", 10, 4, One(resize::resize);
    "ReverseSequence", 10, 2, One(indexing::reverse_sequence);
    "RoiAlign", 10, 3, One(sampling::roi_align);
    "RotaryEmbedding", 23, 4, One(attention::rotary_embedding);
    "Round", 11, 1, One(|node| unary(node, UnaryFn::Round));
    "STFT", 17, 4, One(signal::stft), "As DFT, for each frame.";
    "Scatter", 9, 3, One(indexing::scatter_elements);
    "ScatterElements", 11, 3, One(indexing::scatter_elements);
    "ScatterND", 11, 3, One(indexing::scatter_nd);
    "Selu", 6, 1, One(activations::selu);
    "Shape", 1, 1, One(sources::shape);
    "Shrink", 9, 1, One(activations::shrink);
    "Sigmoid", 6, 1, One(|node| unary(node, UnaryFn::Sigmoid));
    "Sign", 9, 1, One(|node| unary(node, UnaryFn::Sign));
    "SimplifiedLayerNormalization", 7, 2, One(norms::rms_norm), "onnxruntime's name for RMSNormalization.";
    "Sin", 7, 1, One(|node| unary(node, UnaryFn::Sin));
    "Sinh", 9, 1, One(|node| unary(node, UnaryFn::Sinh));
    "Size", 1, 1, One(sources::size);
    "Slice", 1, 5, One(slicing::slice);
    "Softmax", 1, 1, One(activations::softmax);
    "SoftmaxCrossEntropyLoss", 12, 3, Many(losses::softmax_cross_entropy);
    "Softplus", 1, 1, One(|node| unary(node, UnaryFn::Softplus));
    "Softsign", 1, 1, One(activations::softsign);
    "SpaceToDepth", 1, 1, One(arrange::space_to_depth);
    "Split", 2, 2, Many(slicing::split);
    "Sqrt", 6, 1, One(|node| unary(node, UnaryFn::Sqrt));
    "Squeeze", 1, 2, One(arrange::squeeze), "Without axes, it drops the sizes that the model fixes at 1; a run in which another is 1 fails.";
    "Sub", 7, 2, One(|node| binary(node, BinaryFn::Sub));
    "Sum", 6, ANY, One(|node| variadic(node, BinaryFn::Add));
    "SwiGLU", 28, 2, One(activations::swiglu);
    "Swish", 24, 1, One(activations::swish);
    "Tan", 7, 1, One(|node| unary(node, UnaryFn::Tan));
    "Tanh", 6, 1, One(|node| unary(node, UnaryFn::Tanh));
    "TensorScatter", 24, 3, One(indexing::tensor_scatter);
    "ThresholdedRelu", 10, 1, One(activations::thresholded_relu);
    "Tile", 6, 3, One(arrange::tile);
    "TopK", 1, 2, Many(selection::top_k);
    "Transpose", 1, 1, One(arrange::transpose);
    "Trilu", 14, 2, One(slicing::trilu);
    "Unique", 11, 1, Many(selection::unique), "With an axis, the other sizes must be fixed.";
    "Unpack", 29, 2, One(packing::unpack);
    "Unsqueeze", 1, 2, One(arrange::unsqueeze);
    "Upsample", 7, 2, One(resize::resize);
    "Where", 9, 3, One(elementwise::select);
    "Xor", 7, 2, One(|node| binary(node, BinaryFn::Xor));
    "com.microsoft.Attention", 1, 7, Many(microsoft::projected_attention), "No rotary embedding, shared cache buffer or start positions.";
    "com.microsoft.BiasGelu", 1, 2, One(|node| microsoft::biased(node, UnaryFn::Gelu));
    "com.microsoft.DynamicQuantizeMatMul", 1, 5, One(microsoft::dynamic_quantize_matmul);
    "com.microsoft.EmbedLayerNormalization", 1, 9, Many(microsoft::embed_norm);
    "com.microsoft.FastGelu", 1, 2, One(|node| microsoft::biased(node, UnaryFn::GeluTanh));
    "com.microsoft.FusedMatMul", 1, 2, One(microsoft::fused_matmul);
    "com.microsoft.Gelu", 1, 1, One(|node| unary(node, UnaryFn::Gelu));
    "com.microsoft.GroupQueryAttention", 1, 12, Many(microsoft::grouped_query_attention), "No bias, sink, softcap, norms or quantised cache.";
    "com.microsoft.MatMulIntegerToFloat", 1, 7, One(microsoft::matmul_integer_to_float);
    "com.microsoft.MatMulNBits", 1, 6, One(microsoft::matmul_n_bits), "The weights are expanded to floats. No `g_idx` or float zero points.";
    "com.microsoft.MultiHeadAttention", 1, 10, Many(microsoft::multi_head_attention), "No packed inputs or shared cache buffer.";
    "com.microsoft.QuickGelu", 1, 1, One(microsoft::quick_gelu);
    "com.microsoft.RotaryEmbedding", 1, 4, One(microsoft::rotary_embedding), "No packed batches.";
    "com.microsoft.SkipLayerNormalization", 1, 5, Many(|node| microsoft::skip_norm(node, NormKind::Layer));
    "com.microsoft.SkipSimplifiedLayerNormalization", 1, 4, Many(|node| microsoft::skip_norm(node, NormKind::Rms)), "No statistics as outputs.";
}
