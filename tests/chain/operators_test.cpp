#include <algorithm>
#include <limits>
#include <set>

#include "chain/fixtures.hpp"
#include "chain/operator.hpp"
#include "chain/text.hpp"
#include "support/catch.hpp"

using namespace fusechain;
using testing::run;

namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Recorded {
  const char* text;
  const char* inputs;
  const char* output;
  double digest;  ///< the sum of out[i] cos(i)
};

/// What PyTorch computes in float64 from `wavy_inputs`, which a step such as `fmod` sees as float32.
const std::vector<Recorded> kRecorded = {
    {"x -> neg", "f32:12", "f32:12", -9.052069484285},
    {"x -> sin -> mul(x -> detach) -> grad(x, d)", "f32:12 f32:12", "f32:12", 40.95294146211},
    {"x -> abs", "f32:12", "f32:12", -1.496106513368},
    {"x -> floor", "f32:12", "f32:12", 9.382784561342},
    {"x -> ceil", "f32:12", "f32:12", 8.969762512874},
    {"x -> round", "f32:12", "f32:12", 8.44037922067},
    {"x -> trunc", "f32:12", "f32:12", 7.470275909347},
    {"x -> exp2", "f32:12", "f32:12", -27.07203220651},
    {"x -> expm1", "f32:12", "f32:12", -405.0623103014},
    {"x -> tan", "f32:12", "f32:12", 0.2073744607647},
    {"x -> sinh", "f32:12", "f32:12", -390.5662461605},
    {"x -> cosh", "f32:12", "f32:12", -14.90908618931},
    {"x -> abs -> log2", "f32:12", "f32:12", -0.7755187239456},
    {"x -> abs -> log10", "f32:12", "f32:12", -0.2334543981067},
    {"x -> atan2(y)", "f32:12 f32:12", "f32:12", 3.453027617225},
    {"x -> square", "f32:12", "f32:12", -6.006518680015},
    {"x -> reciprocal", "f32:12", "f32:12", 1.115755969737},
    {"x -> exp", "f32:12", "f32:12", -405.4753323498},
    {"x -> erf", "f32:12", "f32:12", 3.470068486708},
    {"x -> sin", "f32:12", "f32:12", -1.070788318152},
    {"x -> cos", "f32:12", "f32:12", -0.1480296381554},
    {"x -> relu", "f32:12", "f32:12", 3.777981485458},
    {"x -> relu6", "f32:12", "f32:12", 4.463304993031},
    {"x -> leaky_relu(0.3)", "f32:12", "f32:12", 5.360207885107},
    {"x -> elu(2)", "f32:12", "f32:12", 7.34061819252},
    {"x -> selu", "f32:12", "f32:12", 7.101263500164},
    {"x -> gelu", "f32:12", "f32:12", 3.839977184002},
    {R"(x -> gelu(approximate="tanh"))", "f32:12", "f32:12", 3.840604373387},
    {"x -> silu", "f32:12", "f32:12", 3.841600627345},
    {"x -> mish", "f32:12", "f32:12", 4.072258873531},
    {"x -> sigmoid", "f32:12", "f32:12", 1.26991027079},
    {"x -> tanh", "f32:12", "f32:12", 3.3967157408},
    {"x -> softplus(2, 5)", "f32:12", "f32:12", 3.786888551894},
    {"x -> softsign", "f32:12", "f32:12", 2.502519059476},
    {"x -> hardtanh(-2, 3)", "f32:12", "f32:12", 7.485943049655},
    {"x -> hardsigmoid", "f32:12", "f32:12", 1.242175874185},
    {"x -> hardswish", "f32:12", "f32:12", 3.8732772624},
    {"x -> clamp(-1, 2)", "f32:12", "f32:12", 5.045921327021},
    {"x -> pow(3)", "f32:12", "f32:12", -38.38593258262},
    {"x -> pow(-2)", "f32:12", "f32:12", 0.5528870049537},
    {"x -> pow(4)", "f32:12", "f32:12", -68.56735617191},
    {"x -> abs -> sqrt", "f32:12", "f32:12", -0.7762167176788},
    {"x -> abs -> rsqrt", "f32:12", "f32:12", -0.188141399705},
    {"x -> abs -> log", "f32:12", "f32:12", -0.5375486169743},
    {"x -> abs -> log1p", "f32:12", "f32:12", -0.6124940047046},
    {"x -> abs -> pow(2.5)", "f32:12", "f32:12", -11.8319768291},
    {"x -> add(y)", "f32:3x1 f32:4", "f32:3x4", 19.42515511718},
    {"x -> sub(y)", "f32:3x1 f32:4", "f32:3x4", 15.39388128959},
    {"x -> mul(y)", "f32:3x1 f32:4", "f32:3x4", -57.15695331803},
    {"x -> div(y)", "f32:3x1 f32:4", "f32:3x4", -3.770554068368},
    {"x -> minimum(y)", "f32:3x1 f32:4", "f32:3x4", 7.737938202199},
    {"x -> maximum(y)", "f32:3x1 f32:4", "f32:3x4", 11.68721691498},
    {"x -> lt(x -> clamp(-2, 2))", "f32:12", "bool:12", -1.206178340858},
    {"x -> le(x -> clamp(-2, 2))", "f32:12", "bool:12", -1.912508651995},
    {"x -> gt(x -> clamp(-2, 2))", "f32:12", "bool:12", 1.499486603527},
    {"x -> ge(x -> clamp(-2, 2))", "f32:12", "bool:12", 0.7931562923901},
    {"x -> eq(x -> clamp(-2, 2))", "f32:12", "bool:12", -0.7063303111372},
    {"x -> ne(x -> clamp(-2, 2))", "f32:12", "bool:12", 0.2933082626694},
    {"x -> sub(y, alpha=3)", "f32:4 f32:4", "f32:4", 6.859474716144},
    {"x -> gt(0) -> where(y, 2.0)", "f32:3x1 f32:4", "f32:3x4", -8.781460027129},
    {"x -> masked_fill(y -> gt(0), 9)", "f32:3x4 f32:4", "f32:3x4", 5.35083796502},
    {R"(x -> cast("bf16") -> sub(x))", "f32:12", "f32:12", -0.02048500876103},
    {"x -> instance_norm(weight=w, bias=b)", "f32:2x4x5 f32:4 f32:4", "f32:2x4x5", 20.79054794059},
    {"x -> instance_norm(weight=w)", "f32:4x5 f32:4", "f32:4x5", 12.51566982467},
    {"x -> batch_norm(none, none, w, b, true)", "f32:3x4x2 f32:4 f32:4", "f32:3x4x2", -8.21013700398},
    {"x -> batch_norm(m, v -> abs, w, b, eps=0.1)", "f32:3x4 f32:4 f32:4 f32:4 f32:4", "f32:3x4", -7.705491994746},
    {"x -> layer_norm([2, 3], w, b)", "f32:4x2x3 f32:2x3 f32:2x3", "f32:4x2x3", -26.66012650085},
    {"x -> group_norm(2, w, b)", "f32:2x4x3 f32:4 f32:4", "f32:2x4x3", 26.65469971222},
    {"x -> rms_norm([4], w)", "f32:3x4 f32:4", "f32:3x4", -0.1546531477061},
    {"x -> normalize", "f32:2x3x4", "f32:2x3x4", 1.019967486215},
    {"x -> normalize(1, [0, 2])", "f32:2x3x4", "f32:2x3x4", 0.1309675050016},
    {"x -> normalize(inf, -1)", "f32:2x3x4", "f32:2x3x4", 0.7520199022695},
    {"x -> normalize(3, eps=9)", "f32:2x3x4", "f32:2x3x4", 0.550812906802},
    {"x -> softmax(1)", "f32:2x3x4", "f32:2x3x4", -0.3257942723445},
    {"x -> softmax", "f32:2x3x4", "f32:2x3x4", -0.03968411710625},
    {"x -> log_softmax(-1)", "f32:2x3x4", "f32:2x3x4", 5.521332616648},
    {"x -> sum([0, 2])", "f32:2x3x4", "f32:3", 3.842032724662},
    {"x -> mean", "f32:2x3x4", "f32", 0.3848881905135},
    {"x -> amax(1, true)", "f32:2x3x4", "f32:2x1x4", 10.8684415639},
    {"x -> amin(-1)", "f32:2x3x4", "f32:2x3", 0.9253881709666},
    {"x -> logsumexp([1, 2])", "f32:2x3x4", "f32:2", 11.79766164361},
    {"x -> prod(1)", "f32:2x3x4", "f32:2x4", 457.0256683858},
    {"x -> gt(5) -> any(1)", "f32:2x3x4", "bool:2x4", 0.7639097577429},
    {"x -> lt(5) -> all(1)", "f32:2x3x4", "bool:2x4", 0.714344320571},
    {"x -> cumsum(1)", "f32:2x3x4", "f32:2x3x4", 7.953802323573},
    {"x -> cumprod(-1)", "f32:2x3x4", "f32:2x3x4", -731.9205154131},
    {"x -> logcumsumexp(0)", "f32:2x3x4", "f32:2x3x4", 9.280583778539},
    {"x -> mse_loss(y)", "f32:2x3x4 f32:2x3x4", "f32", 22.51338305619},
    {"x -> smooth_l1_loss(y, beta=4)", "f32:2x3x4 f32:2x3x4", "f32", 2.531611773687},
    {"x -> kl_div(y -> relu, reduction='batchmean')", "f32:2x3x4 f32:2x3x4", "f32", -46.33286884576},
    {"x -> binary_cross_entropy_with_logits(y -> sigmoid)", "f32:2x3x4 f32:2x3x4", "f32", 1.13616934854},
    {"x -> triplet_margin_loss(y, z, 9)", "f32:2x3x4 f32:2x3x4 f32:2x3x4", "f32", 1.8272345896},
    {"x -> var(1)", "f32:2x3x4", "f32:2x4", 0.2903656532365},
    {"x -> var(1, false, true)", "f32:2x3x4", "f32:2x1x4", 0.1935771021577},
    {"x -> std([0, 1], correction=2)", "f32:2x3x4", "f32:4", 1.158417841015},
    {"x -> reshape([4, -1])", "f32:2x3x4", "f32:4x6", 4.962888593276},
    {"x -> flatten(1)", "f32:2x3x4", "f32:2x12", 4.962888593276},
    {"x -> unflatten(2, [2, -1])", "f32:2x3x4", "f32:2x3x2x2", 4.962888593276},
    {"x -> permute([2, 0, 1])", "f32:2x3x4", "f32:4x2x3", -6.051022167329},
    {"x -> transpose(0, -1)", "f32:2x3x4", "f32:4x3x2", -2.892839525881},
    {"x -> unsqueeze(-2)", "f32:2x3x4", "f32:2x3x1x4", 4.962888593276},
    {"x -> narrow(1, -2, 1) -> squeeze", "f32:2x3x4", "f32:2x4", 11.21679601249},
    {"x -> narrow(0, 1, 1) -> expand(2, 3, -1, -1)", "f32:2x3x4", "f32:2x3x3x4", -29.91246048248},
    {"x -> pad([1, -1, 0, 2], value=0.5)", "f32:2x3x4", "f32:2x5x4", 10.09172944954},
    {"x -> max_pool1d(3, 2, 1, 2)", "f32:2x9", "f32:2x4", 4.079106805197},
    {"x -> max_pool2d([2, 3], ceil_mode=true)", "f32:1x2x5x7", "f32:1x2x3x3", 2.017229649153},
    {"x -> max_pool3d(2, 1)", "f32:1x3x3x3", "f32:1x2x2x2", 10.00815059732},
    {"x -> avg_pool1d(2, 2, 1, true)", "f32:2x5", "f32:2x3", 2.85039669766},
    {"x -> avg_pool2d(3, 2, 1, true)", "f32:1x6x6", "f32:1x4x4", 0.8970066432841},
    {"x -> avg_pool2d(3, 2, 1, count_include_pad=false)", "f32:1x5x6", "f32:1x3x3", 0.8670996273063},
    {"x -> avg_pool3d(2, divisor_override=3)", "f32:1x2x4x4", "f32:1x1x2x2", -2.781681252889},
    {"x -> linear(w, b)", "f32:2x3x5 f32:4x5 f32:4", "f32:2x3x4", -397.9346929173},
    {"x -> linear(w)", "f32:3x5 f32:5", "f32:3", 146.4242173601},
    {"x -> matmul(y)", "f32:2x1x3x4 f32:3x4x2", "f32:2x3x3x2", 37.88420039397},
    {"x -> matmul(y)", "f32:4 f32:2x4x3", "f32:2x3", 184.7704846187},
    {"x -> matmul(y)", "f32:2x3x4 f32:4", "f32:2x3", -68.82145383637},
    {R"(x -> cast("f8e4m3") -> scaled_mm(w -> cast("f8e4m3"), a, b, c))", "f32:3x5 f32:5x4 f32:3x1 f32:1x4 f32:4",
     "f32:3x4", -231.9504726906},
    {R"(x -> cast("f8e5m2") -> scaled_mm(w -> cast("f8e4m3"), 0.5, b))", "f32:3x5 f32:5x4 f32:1", "f32:3x4",
     20.06450131214},
    {R"(x -> conv1d(w, padding="same"))", "f32:2x6 f32:3x2x4", "f32:3x6", -109.6766545544},
    {"x -> conv2d(w, b, [2, 1], 1, [1, 2], 2)", "f32:2x4x5x6 f32:6x2x3x2 f32:6", "f32:2x6x3x6", 47.49578197089},
    {"x -> conv3d(w)", "f32:1x2x3x3x3 f32:2x2x2x1x2", "f32:1x2x2x3x2", -14.30987003861},
    {"x -> conv_transpose1d(w, dilation=2)", "f32:2x4 f32:2x3x3", "f32:3x8", -12.58705167291},
    {"x -> conv_transpose2d(w, b, 2, 1, 1, 2)", "f32:2x4x3x2 f32:4x3x3x3 f32:6", "f32:2x6x6x4", -41.53395866617},
    {"x -> conv_transpose3d(w, stride=[1, 2, 3])", "f32:1x2x2x2x2 f32:2x1x2x2x2", "f32:1x1x3x4x5", 660.3933228712},
    {"x -> floor_divide(y)", "f32:12 f32:12", "f32:12", 5.170669210612},
    {R"(x -> div(y, rounding_mode="trunc"))", "f32:12 f32:12", "f32:12", 3.881907490803},
    {R"(x -> remainder(y -> cast("f32")))", "f32:12 f32:12", "f32:12", 2.833267202086},
    {"x -> fmod(y)", "f32:12 f32:12", "f32:12", 10.76919000082},
    {"i -> floor_divide(-4)", "int32:12", "int32:12", -1.999816725816},
    {"i -> mul(100)", "int8:12", "int8:12", -73.70714613388},
    {"i -> bitwise_and(j)", "int64:12 int64:12", "int64:12", 1.146800199564},
    {"i -> bitwise_or(j)", "int64:12 int64:12", "int64:12", 10.7741300786},
    {"i -> bitwise_xor(j)", "int64:12 int64:12", "int64:12", 9.627329879034},
    {"i -> bitwise_left_shift(j -> abs)", "int64:12 int64:12", "int64:12", 634.8013522015},
    {"i -> bitwise_right_shift(1)", "int64:12", "int64:12", 4.60302224946},
    {"i -> bitwise_not", "int64:12", "int64:12", -7.057253860879},
    {"x -> argmax(1)", "f32:2x3x4", "int64:2x4", 0.675386277932},
    {"x -> argmin", "f32:2x3x4", "int64", 17},
    {"out, _ = x -> max(1); return out", "f32:2x3x4", "f32:2x4", 10.8684415639},
    {"_, out = x -> min(2, true); return out", "f32:2x3x4", "int64:2x3x1", 0.8883370066412},
    {"out, _ = x -> cummax(1); return out", "f32:2x3x4", "f32:2x3x4", -1.808547478267},
    {"_, out = x -> cummin(2); return out", "f32:2x3x4", "int64:2x3x4", -1.562760048812},
    {"x -> nll_loss(i -> remainder(3), ignore_index=1)", "f32:2x3x4 int64:2x4", "f32", -2.946432377949},
    {"x -> cross_entropy(i -> remainder(3), label_smoothing=0.2)", "f32:2x3x4 int64:2x4", "f32", 1.687229786046},
    {"x -> select(1, -1)", "f32:2x3x4", "f32:2x4", 9.317102930256},
    {"x -> slice(2, 1, step=2)", "f32:2x3x4", "f32:2x3x2", 3.359553291099},
    {"x -> flip([0, 2])", "f32:2x3x4", "f32:2x3x4", -5.154042440228},
    {"_, out = x -> chunk(2, 1); return out", "f32:2x3x4", "f32:2x1x4", 9.317102930256},
    {"_, out = x -> split([1, 3], 2); return out", "f32:2x3x4", "f32:2x3x3", -0.2222185824427},
    {"[x, y] -> cat(1)", "f32:2x3x4 f32:2x1x4", "f32:2x4x4", 9.845168081071},
    {"[x, y] -> stack(-1)", "f32:2x3 f32:2x3", "f32:2x3x2", 12.86499544904},
    {"x -> roll([1, -5], [1, 2])", "f32:2x3x4", "f32:2x3x4", -4.760748544155},
    {R"(x -> pad([2, 1], "reflect"))", "f32:2x3x4", "f32:2x3x7", -45.73810141678},
    {"9 -> arange(-4, -2) -> mul(x)", "f32:7", "f32:7", 97.29892783244},
    {"x -> tril(1)", "f32:2x3x4", "f32:2x3x4", -1.863113793463},
    {"x -> triu(-1)", "f32:2x3x4", "f32:2x3x4", 7.097369280068},
    {"i -> abs -> one_hot(7)", "int64:5", "int64:5x7", -2.067917115787},
    {"i -> abs -> embedding(w)", "int64:2x3 f32:7x4", "f32:2x3x4", -7.606020575623},
    {"x -> gather(1, i -> remainder(3))", "f32:2x3x4 int64:2x5x3", "f32:2x5x3", 25.27048314107},
    {"x -> index_select(2, i -> remainder(4))", "f32:2x3x4 int64:5", "f32:2x3x5", 2.208497713883},
    {"x -> index([i, none, j])", "f32:7x2x7 int64:3x1 int64:4", "f32:3x4x2", -2.682065760427},
    {"x -> copy_(y)", "f32:3x4 f32:4", "f32:3x4", 2.015636913798},
    {"x -> slice_scatter(y, 1, 1, step=2)", "f32:3x4 f32:3x2", "f32:3x4", 6.67741072047},
    {"x -> index_copy(0, i -> abs, y)", "f32:7x2 int64:2 f32:2x2", "f32:7x2", 14.28884212294},
    {"x -> index_copy_(1, i -> abs, y)", "f32:2x7 int64:2 f32:2x2", "f32:2x7", 16.17365514535},
    {"x -> index_put([i], y)", "f32:9x2 int64:2 f32:2", "f32:9x2", -0.5612656388508},
    {"x -> index_put_([none, i], 9)", "f32:2x7 int64:3", "f32:2x7", 16.15976225366},
    {"x -> scatter(1, i -> abs, y)", "f32:3x7 int64:3x1 f32:3x2", "f32:3x7", 2.083263109096},
    {"x -> scatter_(0, i -> abs, 9)", "f32:7x3 int64:2x3", "f32:7x3", 14.62409042133},
    {"x -> adaptive_avg_pool1d(3)", "f32:2x7", "f32:2x3", 0.2136696473095},
    {"x -> adaptive_avg_pool2d([2, 3])", "f32:1x4x5", "f32:1x2x3", -2.376472172375},
    {"x -> adaptive_avg_pool3d(1)", "f32:2x2x3x4", "f32:2x1x1x1", 0.1760011458551},
    {"x -> adaptive_max_pool1d(5)", "f32:2x3", "f32:2x5", 20.30182103887},
    {"x -> adaptive_max_pool2d([2, 3])", "f32:1x4x5", "f32:1x2x3", -1.971016834679},
    {"x -> adaptive_max_pool3d(2)", "f32:1x2x3x4", "f32:1x2x2x2", 5.025464490169},
    {"x -> interpolate(7)", "f32:2x3x4", "f32:2x3x7", -35.63477490233},
    {R"(x -> interpolate(scale_factor=2, mode="bilinear"))", "f32:1x2x3x4", "f32:1x2x6x8", -10.92889223297},
    {"x -> interpolate(scale_factor=1.1)", "f32:1x2x5", "f32:1x2x5", 3.393716385563},
    {"q -> scaled_dot_product_attention(k, v, scale=0.03125)", "f32:2x3x4 f32:2x5x4 f32:2x5x2", "f32:2x3x2",
     -1.257472721388},
    {"q -> scaled_dot_product_attention(k, v, is_causal=true)", "f32:3x4 f32:5x4 f32:5x2", "f32:3x2", 1.109873287485},
    {"q -> scaled_dot_product_attention(k, v, m)", "f32:2x3x4 f32:2x5x4 f32:2x5x2 f32:3x5", "f32:2x3x2",
     -0.8576625920211},
    {"q -> scaled_dot_product_attention(k, v, m -> gt(0))", "f32:2x3x4 f32:2x5x4 f32:2x5x2 f32:3x1", "f32:2x3x2",
     -7.967758605191},
    {"q -> scaled_dot_product_attention(k, v, enable_gqa=true)", "f32:4x3x4 f32:2x5x4 f32:2x5x2", "f32:4x3x2",
     18.02558177539},
};

/// PyTorch draws other numbers, so random_test.cpp has these.
const std::set<std::string_view> kRandom = {"rand", "dropout", "dropout1d", "dropout2d", "dropout3d"};

bool same(const std::vector<double>& a, const std::vector<double>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

}  // namespace

TEST_CASE("every operator agrees with PyTorch") {
  std::set<const chain::Operator*> covered;
  for (const Recorded& recorded : kRecorded) {
    CAPTURE(recorded.text);
    const Chain chain = Chain::parse(recorded.text);
    const HostTensor out = evaluate(chain, testing::wavy_inputs(chain, recorded.inputs)).outputs.at("out");
    double digest = 0;
    for (std::size_t i = 0; i < out.values.size(); ++i) digest += out.values[i] * std::cos(static_cast<double>(i));
    CHECK(to_string(out.spec) == recorded.output);
    CHECK(digest == Approx(recorded.digest).epsilon(1e-11));

    const chain::Description description = chain::parse(recorded.text);
    for (const chain::Step& step : description.steps()) covered.insert(step.op);
  }
  for (const chain::Operator& op : chain::operators()) {
    CAPTURE(op.name);
    CHECK(covered.contains(&op) != kRandom.contains(op.name));
  }
}

TEST_CASE("infinities and NaN spread as in PyTorch") {
  CHECK(same(run("x -> relu -> clamp(0, 6)", {kNan, kInf, -kInf}), {kNan, 6, 0}));
  CHECK(same(run("x -> softplus", {kInf, -kInf, 3e4}), {kInf, 0, 3e4}));
  CHECK(same(run("x -> mish", {kInf, 3e38, -800}), {kInf, 3e38, 0}));
  CHECK(same(run("x -> softmax(0)", {-kInf, 5}), {0, 1}));
  CHECK(same(run("x -> softmax(0)", {-kInf, -kInf}), {kNan, kNan}));
  CHECK(same(run("x -> softmax(0)", {kInf, 5}), {kNan, kNan}));
  CHECK(same(run("x -> log_softmax(0)", {kInf, 5}), {kNan, kNan}));
  CHECK(same(run("x -> logsumexp(0)", {kInf, 5}), {kInf}));
  CHECK(same(run("x -> logsumexp(0)", {-kInf, -kInf}), {-kInf}));
  CHECK(same(run("x -> mean", {kInf, 5}), {kInf}));
  CHECK(same(run("x -> amax", {1, kNan, 2}), {kNan}));
  CHECK(same(run("x -> var", {1}), {kNan}));
}

TEST_CASE("empty groups, constant groups and masks") {
  CHECK(run("x -> sum", {}) == std::vector{0.0});
  CHECK(same(run("x -> mean", {}), {kNan}));
  CHECK(run("x -> softmax(0)", {}).empty());
  CHECK(run("x -> layer_norm([3])", {0.1, 0.1, 0.1}) == std::vector{0.0, 0.0, 0.0});
  CHECK(run("x -> gt(0) -> add(x -> gt(1)) -> sum", {0, 1, 2}) == std::vector{2.0});
}

TEST_CASE("dtypes promote as in PyTorch") {
  const auto dtype = [](const char* text, const char* specs) {
    return testing::lowered(text, specs).outputs[0].spec.dtype;
  };
  CHECK(dtype("x -> add(y)", "f16:2 bf16:2") == f32);
  CHECK(dtype("x -> add(y)", "f16:2 f32") == f16);
  CHECK(dtype("x -> add(y)", "f16 f32") == f32);
  CHECK(dtype("x -> mul(y)", "bool:2 bf16") == bf16);
  CHECK(dtype("x -> mul(y)", "bool:2 bool:2") == boolean);
  CHECK(dtype("x -> div(y)", "bool:2 bool:2") == f32);
  CHECK(dtype("x -> mul(1)", "bool:2") == f32);
  CHECK(dtype("scalar s; s -> exp -> mul(x)", "f16") == f16);
  CHECK(dtype("m -> where(x, 0)", "bool:2 f16:2") == f16);
  CHECK(dtype("x -> layer_norm([2], g)", "bf16:2 f32:2") == bf16);
  CHECK(dtype(R"(x -> softmax(0, dtype="f32"))", "bf16:2") == f32);
  CHECK(dtype("x -> add(y)", "int8:2 uint8:2") == int32);
  CHECK(dtype("x -> add(y)", "int32:2 int64") == int32);
  CHECK(dtype("x -> add(y)", "int64:2 f16") == f16);
  CHECK(dtype("x -> mul(2)", "uint8:2") == uint8);
  CHECK(dtype("x -> mul(2.0)", "uint8:2") == f32);
  CHECK(dtype("scalar s; x -> mul(s)", "int64:2") == f32);
  CHECK(dtype("x -> sum", "int8:2") == int64);
  CHECK(dtype("3 -> arange", "") == int64);
  CHECK(dtype("3.0 -> arange", "") == f32);
}

TEST_CASE("8-bit floats stay where they are moved, and become f32 where they are computed with") {
  const auto dtype = [](const char* text) { return testing::lowered(text, "f8e4m3:2x2").outputs[0].spec.dtype; };
  for (const char* text : {"x -> transpose(0, 1)", "x -> flip(0)", "[x, x] -> cat(0)", "x -> pad([1, 1])"}) {
    CAPTURE(text);
    CHECK(dtype(text) == f8e4m3);
  }
  for (const char* text : {"x -> mul(2)", "x -> add(x)", "x -> sum", "x -> matmul(x)", "x -> scaled_mm(x, 1, 1)"}) {
    CAPTURE(text);
    CHECK(dtype(text) == f32);
  }
  CHECK(dtype(R"(x -> scaled_mm(x, 1, 1, dtype="bf16"))") == bf16);
}

TEST_CASE("masks and numbers alone make no integers") {
  for (const char* text : {"m -> sum", "m -> add(1)", "2 -> mul(m)", "m -> where(1, 0)", "m -> pow(2)", "m -> square",
                           "m -> clamp(0, 1)", "m -> maximum(1)", "1 -> add(2) -> mul(m)"}) {
    CAPTURE(text);
    CHECK(testing::lowered(text, "bool:2").outputs[0].spec.dtype == f32);
  }
  CHECK(testing::lowered(R"(m -> sum(dtype="int64"))", "bool:2").outputs[0].spec.dtype == int64);
  CHECK(run("1 -> div(2) -> mul(x)", {3}) == std::vector{1.5});
}

TEST_CASE("wrong shapes are refused with the operator and the cause") {
  struct Refusal {
    const char* text;
    const char* inputs;
    const char* message;
  };
  for (const Refusal& refusal : std::vector<Refusal>{
           {"x -> add(y)", "f32:2x3 f32:2", "add: the shapes [2, 3] and [2] do not broadcast"},
           {"x -> where(1, 0)", "f32:2", "where: 'condition' must be bool, got f32"},
           {"x -> relu", "bool:2", "relu: the input must be f32, f16, bf16 or an integer, got bool"},
           {"x -> softmax(0)", "int64:2", "softmax: the input must be f32, f16 or bf16, got int64"},
           {"x -> elu(y)", "f32:2 f32:2", "elu: 'alpha' must be a number or a scalar"},
           {"x -> instance_norm", "f32:2x3x1", "instance_norm: needs more than 1 value"},
           {"x -> batch_norm", "f32:2x3", "or training=true"},
           {"x -> batch_norm(m -> abs, v, training=true)", "f32:2x3 f32:3 f32:3", "'running_mean' is updated in place"},
           {"x -> batch_norm(m, m, training=true)", "f32:2x3 f32:3", "must be different inputs"},
           {"x -> group_norm(5)", "f32:2x12", "divide the 12 channels, got 5"},
           {"x -> layer_norm([2])", "f32:2x3", "last extents of the input [2, 3], got [2]"},
           {"x -> rms_norm([3], g)", "f32:2x3 f32:2", "'weight' must have the shape [3], got [2]"},
           {"x -> sum(2)", "f32:2x3", "sum: 'dim' must be from -2 to 1, got 2"},
           {"x -> sum([1, -1])", "f32:2x3", "names dimension 1 twice"},
           {"x -> amax(0)", "f32:0x3", "extent 0"},
           {"x -> max_pool2d(4)", "f32:1x3x3", "the kernel spans 4 elements, but the padded input has only 3"},
           {"x -> avg_pool1d(2, padding=2)", "f32:1x3", "at most half the kernel size"},
           {"x -> linear(w)", "f32:4x17 f32:8x19", "has 17 features, but the weight [8, 19] expects 19"},
           {"x -> linear(w)", "f16:4x2 f32:8x2", "one dtype, got f16 and f32"},
           {"x -> linear(w)", "f32:4294967296x1 f32:4294967296x1", "overflows"},
           {"x -> matmul(y)", "f32:2x3x4 f32:5x4x3", "the batch extents 2 and 5 differ"},
           {"x -> scaled_mm(w, 1, 1)", "bf16:2x4 f8e4m3:4x3", "expected two matrices of 8-bit floats, got bf16 [2, 4]"},
           {"x -> scaled_mm(w, a, 1)", "f8e4m3:2x4 f8e4m3:4x3 f32:2",
            "'scale_a' must have one element, or the shape [2, 1]"},
           {"x -> scaled_mm(w, 1, b)", "f8e4m3:2x4 f8e4m3:4x3 f32:3x1", "[1, 3] with one for each column, got [3, 1]"},
           {"x -> scaled_mm(w, 1, 1, c)", "f8e4m3:2x4 f8e4m3:4x3 f32:2", "'bias' must have the shape [3], got [2]"},
           {"x -> conv2d(w)", "f32:1x3x5x5 f32:2x4x3x3", "has 3 channels"},
           {"x -> conv1d(w, stride=0)", "f32:1x5 f32:1x1x3", "'stride' must be from 1"},
           {"x -> conv_transpose1d(w, output_padding=1)", "f32:1x5 f32:1x1x3", "'output_padding' must be less"},
           {"x -> reshape([4, -1])", "f32:2x3", "must hold 6 elements, got [4, -1]"},
           {"x -> unsqueeze(0)", "f32:1x1x1x1x1x1x1x1", "at most 8 dimensions"},
           {"x -> narrow(0, 1, 2)", "f32:2", "within the extent 2"},
           {"x -> pad([1, 1, 1])", "f32:2x2", "a pair for each"},
           {"x -> pad([-2, -1])", "f32:2", "cannot pad an extent of 2 by -2 and -1"},
           {R"(x -> pad([2, 0], "reflect"))", "f32:2", "cannot pad an extent of 2 by 2 and 0 in the mode"},
           {"x -> bitwise_and(1)", "f32:2", "needs integers or masks, got f32"},
           {"x -> bitwise_not", "f32:2", "needs an integer or a mask"},
           {"x -> remainder(0)", "int32:2", "cannot divide an integer by zero"},
           {"x -> pow(-1)", "int32:2", "no negative powers"},
           {"x -> add(x, alpha=0.5)", "int32:2", "'alpha' must have an integer dtype"},
           {"x -> masked_fill(x -> gt(0), 300)", "int8:2", "'value' must fit int8, got 300"},
           {"x -> argmax(0)", "f32:0x3", "extent 0"},
           {"x -> max(0)", "f32:2", "max: has 2 results here, but 1 is named"},
           {"a, b, c = x -> chunk(3)", "f32:4", "chunk: has 2 results here, but 3 are named"},
           {"a, b = x -> split([1, 2])", "f32:4", "must add up to the extent 4, got [1, 2]"},
           {"x -> select(0, 2)", "f32:2", "'index' must be from -2 to 1, got 2"},
           {"x -> slice(step=0)", "f32:2", "'step' must be at least 1"},
           {"[x, y] -> cat(1)", "f32:2x3 f32:3x3", "may differ only in dimension 1, got [2, 3] and [3, 3]"},
           {"[x, none] -> cat", "f32:2", "tensors alone"},
           {"[x, y] -> stack", "f32:2 f32:3", "must be equal, got [2] and [3]"},
           {"x -> roll([1, 1], 0)", "f32:2", "one for each of 'dims'"},
           {"0 -> arange(5, 0)", "", "'step' must not be 0"},
           {"5 -> arange(0)", "", "'step' must lead from 'start' towards 'end'"},
           {"x -> tril", "f32:2", "at least 2 dimensions"},
           {"i -> one_hot(0)", "int64:2", "'num_classes' must be at least 1"},
           {"i -> embedding(w)", "f32:2 f32:3x3", "'input' must have an integer dtype, got f32"},
           {"i -> embedding(w)", "int64:2 f32:0x3", "no index lies within the shape [0, 3]"},
           {"x -> gather(0, i)", "f32:2x3 int64:2x4", "no larger but along dimension 0, got [2, 4]"},
           {"x -> index_select(0, i)", "f32:2 int64:2x2", "'index' must be a vector"},
           {"x -> index([m])", "f32:2 bool:2", "a mask would make the shape depend on values"},
           {"x -> index([i, i])", "f32:2 int64:2", "no room for 2 indices"},
           {"x -> scatter(0, i, y)", "f32:4 int64:3 f32:2", "and be no smaller, got [2]"},
           {"x -> neg -> copy_(0)", "f32:2", "needs an input or a view of one"},
           {"x -> expand(3, 2) -> copy_(0)", "f32:2", "cannot write to an expanded view"},
           {"constant x; x -> copy_(0)", "f32:2", "'x' cannot be constant"},
           {"x -> cross_entropy(t)", "f32:2x3 int64:3", "'target' must have the shape [2], got [3]"},
           {"x -> cross_entropy(t, label_smoothing=2)", "f32:2x3 int64:2", "must be from 0 to 1, got 2"},
           {"x -> cross_entropy(t)", "f32:2x3 bool:2x3", "must hold classes or probabilities, got bool"},
           {"q -> scaled_dot_product_attention(k, v)", "f32:4 f32:5x4 f32:5x2",
            "'input' needs at least 2 dimensions, got 1"},
           {"q -> scaled_dot_product_attention(k, v)", "f32:3x4 f16:5x4 f32:5x2",
            "'key' must have the query's dtype f32, got f16"},
           {"q -> scaled_dot_product_attention(k, v)", "f32:3x4 f32:5x3 f32:5x2", "got [3, 4], [5, 3] and [5, 2]"},
           {"q -> scaled_dot_product_attention(k, v)", "f32:3x4 f32:5x4 f32:6x2", "got [3, 4], [5, 4] and [6, 2]"},
           {"q -> scaled_dot_product_attention(k, k, m)", "f32:3x4 f32:5x4 bool:3x4",
            "'attn_mask' does not fit the scores"},
           {"q -> scaled_dot_product_attention(k, k, m)", "f32:3x4 f32:5x4 int32:3x5",
            "must be bool or floating, got int32"},
           {"q -> scaled_dot_product_attention(k, k, enable_gqa=true)", "f32:3x4 f32:5x4",
            "needs a dimension of heads"},
           {"q -> scaled_dot_product_attention(k, k, enable_gqa=true)", "f32:4x3x4 f32:3x5x4",
            "the 3 heads of 'key' must divide the query's 4"},
           {"q -> scaled_dot_product_attention(q, q, dropout_p=0.5)", "f32:3x4", "needs a 'seed'"},
           {"x -> interpolate", "f32:1x1x2", "needs 'size' or 'scale_factor'"},
           {R"(x -> interpolate(4, mode="bilinear"))", "f32:1x1x2", "needs 4 dimensions"},
           {"x -> adaptive_avg_pool2d([1, 2, 3])", "f32:1x2x2", "one for each of the 2 spatial dimensions"},
           {"x -> dropout", "f32:2", "dropout: needs a 'seed'"},
           {"scalar s; x -> dropout(seed=s)", "f32:2", "'seed' must have an integer dtype, got f32"},
           {"x -> dropout(1.5, seed=0)", "f32:2", "'p' must be from 0 to 1, got 1.5"},
           {"x -> dropout2d(seed=0)", "f32:2", "cannot find the channels"},
           {"x -> add(residual)", "f32:2", "the input 'residual', which was not given"},
       }) {
    CHECK_THROWS_WITH(testing::lowered(refusal.text, refusal.inputs), ContainsSubstring(refusal.message));
  }
}
