//! Every operator: its name, its first opset, the most inputs it takes, its importer and its limits.

use axlane_ir::{BinaryFn, Reduction, UnaryFn};

use super::{
    Import::{If, Many, One},
    Operator, activations, arrange, conv,
    elementwise::{self, binary, swapped, unary, variadic},
    indexing, norms, pool, products, quantized, reduce, resize, slicing, sources,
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
    "Abs", 7, 1, One(|node| unary(node, UnaryFn::Abs));
    "Acos", 7, 1, One(|node| unary(node, UnaryFn::Acos));
    "Acosh", 9, 1, One(|node| unary(node, UnaryFn::Acosh));
    "Add", 7, 2, One(|node| binary(node, BinaryFn::Add));
    "And", 7, 2, One(|node| binary(node, BinaryFn::And));
    "ArgMax", 7, 1, One(|node| reduce::position(node, Reduction::ArgMax));
    "ArgMin", 7, 1, One(|node| reduce::position(node, Reduction::ArgMin));
    "Asin", 7, 1, One(|node| unary(node, UnaryFn::Asin));
    "Asinh", 9, 1, One(|node| unary(node, UnaryFn::Asinh));
    "Atan", 7, 1, One(|node| unary(node, UnaryFn::Atan));
    "Atanh", 9, 1, One(|node| unary(node, UnaryFn::Atanh));
    "AveragePool", 7, 1, One(pool::average_pool);
    "BatchNormalization", 7, 5, Many(norms::batch_norm), "Training needs opset 14 or later.";
    "BitShift", 11, 2, One(elementwise::bit_shift);
    "BitwiseAnd", 18, 2, One(|node| binary(node, BinaryFn::And));
    "BitwiseNot", 18, 1, One(|node| unary(node, UnaryFn::Not));
    "BitwiseOr", 18, 2, One(|node| binary(node, BinaryFn::Or));
    "BitwiseXor", 18, 2, One(|node| binary(node, BinaryFn::Xor));
    "Cast", 7, 1, One(elementwise::cast);
    "CastLike", 15, 2, One(elementwise::cast_like);
    "Ceil", 7, 1, One(|node| unary(node, UnaryFn::Ceil));
    "Celu", 12, 1, One(activations::celu);
    "CenterCropPad", 18, 2, One(slicing::center_crop_pad);
    "Clip", 7, 3, One(elementwise::clip);
    "Compress", 9, 2, One(indexing::compress);
    "Concat", 7, ANY, One(arrange::concat);
    "Constant", 7, 0, One(sources::constant), "No strings or sparse tensors.";
    "ConstantOfShape", 9, 1, One(sources::constant_of_shape);
    "Conv", 7, 3, One(conv::conv);
    "ConvInteger", 10, 4, One(quantized::conv_integer);
    "Cos", 7, 1, One(|node| unary(node, UnaryFn::Cos));
    "Cosh", 9, 1, One(|node| unary(node, UnaryFn::Cosh));
    "CumSum", 11, 2, One(reduce::cumulative_sum);
    "DepthToSpace", 7, 1, One(arrange::depth_to_space);
    "DequantizeLinear", 10, 3, One(quantized::dequantize);
    "Div", 7, 2, One(|node| binary(node, BinaryFn::Div));
    "DynamicQuantizeLinear", 11, 1, Many(quantized::dynamic_quantize);
    "Elu", 7, 1, One(activations::elu);
    "Equal", 7, 2, One(|node| binary(node, BinaryFn::Equal));
    "Erf", 9, 1, One(elementwise::erf);
    "Exp", 7, 1, One(|node| unary(node, UnaryFn::Exp));
    "Expand", 8, 2, One(arrange::expand);
    "Expm1", 29, 1, One(|node| unary(node, UnaryFn::Expm1));
    "EyeLike", 9, 1, One(sources::eye_like);
    "Flatten", 7, 1, One(arrange::flatten);
    "Floor", 7, 1, One(|node| unary(node, UnaryFn::Floor));
    "Gather", 7, 2, One(indexing::gather);
    "GatherElements", 11, 2, One(indexing::gather_elements);
    "GatherND", 11, 2, One(indexing::gather_nd);
    "GeGLU", 29, 2, One(activations::geglu);
    "Gelu", 20, 1, One(activations::gelu);
    "Gemm", 7, 3, One(products::gemm);
    "GlobalAveragePool", 7, 1, One(|node| pool::global(node.input(0)?, Reduction::Mean));
    "GlobalMaxPool", 7, 1, One(|node| pool::global(node.input(0)?, Reduction::Max));
    "Greater", 7, 2, One(|node| swapped(node, BinaryFn::Less));
    "GreaterOrEqual", 12, 2, One(|node| swapped(node, BinaryFn::LessEqual));
    "GroupNormalization", 18, 3, One(norms::group_norm);
    "HardSigmoid", 7, 1, One(activations::hard_sigmoid);
    "HardSwish", 14, 1, One(|node| unary(node, UnaryFn::HardSwish));
    "Hardmax", 7, 1, One(activations::hardmax);
    "Identity", 7, 1, One(|node| node.input(0));
    "If", 7, 1, If, "Both branches must give the same ranks, unless the condition is known at import.";
    "InstanceNormalization", 7, 3, One(norms::instance_norm);
    "IsInf", 10, 1, One(elementwise::is_inf);
    "IsNaN", 9, 1, One(|node| unary(node, UnaryFn::IsNan));
    "LayerNormalization", 17, 3, Many(norms::layer_norm);
    "LeakyRelu", 7, 1, One(activations::leaky_relu);
    "Less", 7, 2, One(|node| binary(node, BinaryFn::Less));
    "LessOrEqual", 12, 2, One(|node| binary(node, BinaryFn::LessEqual));
    "Log", 7, 1, One(|node| unary(node, UnaryFn::Log));
    "Log1p", 29, 1, One(|node| unary(node, UnaryFn::Log1p));
    "LogSoftmax", 7, 1, One(activations::log_softmax);
    "MatMul", 7, 2, One(products::matmul);
    "MatMulInteger", 10, 4, One(quantized::matmul_integer);
    "Max", 7, ANY, One(|node| variadic(node, BinaryFn::Max));
    "MaxPool", 7, 1, Many(pool::max_pool);
    "Mean", 7, ANY, One(elementwise::mean);
    "Min", 7, ANY, One(|node| variadic(node, BinaryFn::Min));
    "Mish", 18, 1, One(activations::mish);
    "Mod", 10, 2, One(elementwise::modulo);
    "Mul", 7, 2, One(|node| binary(node, BinaryFn::Mul));
    "Neg", 7, 1, One(|node| unary(node, UnaryFn::Neg));
    "NonZero", 9, 1, One(indexing::non_zero);
    "Not", 7, 1, One(|node| unary(node, UnaryFn::Not));
    "OneHot", 9, 3, One(indexing::one_hot);
    "Or", 7, 2, One(|node| binary(node, BinaryFn::Or));
    "PRelu", 7, 2, One(activations::prelu);
    "Pad", 7, 4, One(slicing::pad);
    "Pow", 7, 2, One(elementwise::pow);
    "QLinearConv", 10, 9, One(quantized::qlinear_conv);
    "QLinearMatMul", 10, 8, One(quantized::qlinear_matmul);
    "QuantizeLinear", 10, 3, One(quantized::quantize);
    "RMSNormalization", 23, 2, One(norms::rms_norm);
    "Range", 11, 3, One(sources::range);
    "Reciprocal", 7, 1, One(|node| unary(node, UnaryFn::Reciprocal));
    "ReduceL1", 7, 2, One(reduce::l1);
    "ReduceL2", 7, 2, One(reduce::l2);
    "ReduceLogSum", 7, 2, One(reduce::log_sum);
    "ReduceLogSumExp", 7, 2, One(reduce::log_sum_exp);
    "ReduceMax", 7, 2, One(|node| reduce::plain(node, Reduction::Max));
    "ReduceMean", 7, 2, One(|node| reduce::plain(node, Reduction::Mean));
    "ReduceMin", 7, 2, One(|node| reduce::plain(node, Reduction::Min));
    "ReduceProd", 7, 2, One(|node| reduce::plain(node, Reduction::Product));
    "ReduceSum", 7, 2, One(|node| reduce::plain(node, Reduction::Sum));
    "ReduceSumSquare", 7, 2, One(reduce::sum_square);
    "Relu", 7, 1, One(|node| unary(node, UnaryFn::Relu));
    "Reshape", 7, 2, One(arrange::reshape), "A size computed from the inputs' sizes stands for itself, even where it comes to 0.";
    "Resize", 10, 4, One(resize::resize);
    "ReverseSequence", 10, 2, One(indexing::reverse_sequence);
    "Round", 11, 1, One(|node| unary(node, UnaryFn::Round));
    "Scatter", 9, 3, One(indexing::scatter_elements);
    "ScatterElements", 11, 3, One(indexing::scatter_elements);
    "ScatterND", 11, 3, One(indexing::scatter_nd);
    "Selu", 7, 1, One(activations::selu);
    "Shape", 7, 1, One(sources::shape);
    "Shrink", 9, 1, One(activations::shrink);
    "Sigmoid", 7, 1, One(|node| unary(node, UnaryFn::Sigmoid));
    "Sign", 9, 1, One(|node| unary(node, UnaryFn::Sign));
    "Sin", 7, 1, One(|node| unary(node, UnaryFn::Sin));
    "Sinh", 9, 1, One(|node| unary(node, UnaryFn::Sinh));
    "Size", 7, 1, One(sources::size);
    "Slice", 7, 5, One(slicing::slice);
    "Softmax", 7, 1, One(activations::softmax);
    "Softplus", 7, 1, One(|node| unary(node, UnaryFn::Softplus));
    "Softsign", 7, 1, One(activations::softsign);
    "SpaceToDepth", 7, 1, One(arrange::space_to_depth);
    "Split", 7, 2, Many(slicing::split);
    "Sqrt", 7, 1, One(|node| unary(node, UnaryFn::Sqrt));
    "Squeeze", 7, 2, One(arrange::squeeze), "Without axes, each size must be known to be 1 or known not to be.";
    "Sub", 7, 2, One(|node| binary(node, BinaryFn::Sub));
    "Sum", 7, ANY, One(|node| variadic(node, BinaryFn::Add));
    "SwiGLU", 28, 2, One(activations::swiglu);
    "Swish", 24, 1, One(activations::swish);
    "Tan", 7, 1, One(|node| unary(node, UnaryFn::Tan));
    "Tanh", 7, 1, One(|node| unary(node, UnaryFn::Tanh));
    "TensorScatter", 24, 3, One(indexing::tensor_scatter);
    "ThresholdedRelu", 10, 1, One(activations::thresholded_relu);
    "Tile", 7, 3, One(arrange::tile);
    "TopK", 7, 2, Many(indexing::top_k);
    "Transpose", 7, 1, One(arrange::transpose);
    "Trilu", 14, 2, One(slicing::trilu);
    "Unsqueeze", 7, 2, One(arrange::unsqueeze);
    "Upsample", 7, 2, One(resize::resize);
    "Where", 9, 3, One(elementwise::select);
    "Xor", 7, 2, One(|node| binary(node, BinaryFn::Xor));
}
