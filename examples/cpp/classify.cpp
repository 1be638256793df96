// classify BUNDLE IMAGE: prints the five best classes of a model with one float32 input.
// IMAGE holds the input's values and nothing else, as NumPy's `tofile` writes them.
#include <slicewright.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <numeric>
#include <vector>

static int fail(const char *cause) {
    std::fprintf(stderr, "%s\n", cause);
    return 1;
}

static bool read_exactly(const char *path, std::vector<float> &values) {
    std::unique_ptr<std::FILE, int (*)(std::FILE *)> file(std::fopen(path, "rb"), std::fclose);
    return file && std::fread(values.data(), sizeof(float), values.size(), file.get()) == values.size() &&
           std::fgetc(file.get()) == EOF;
}

int main(int count, char **arguments) {
    if (count != 3) return fail("Usage: classify BUNDLE IMAGE");
    std::unique_ptr<SlicewrightModel, decltype(&slicewright_unload)> model(slicewright_load(arguments[1], nullptr),
                                                                           slicewright_unload);
    if (!model) return fail(slicewright_error());
    if (const char *warning = slicewright_warning(model.get())) std::fprintf(stderr, "%s\n", warning);

    const SlicewrightTensor *wanted = slicewright_input_info(model.get(), 0);
    if (!wanted || wanted->type != SLICEWRIGHT_FLOAT32 || slicewright_bytes(wanted) < 0)
        return fail("This example needs a float32 input of one fixed shape.");
    std::vector<float> image(slicewright_bytes(wanted) / sizeof(float));
    if (!read_exactly(arguments[2], image)) return fail("The image is missing, or is not of the input's size.");
    SlicewrightTensor input = *wanted;
    input.data = image.data();

    std::unique_ptr<SlicewrightOutputs, decltype(&slicewright_release)> outputs(
        slicewright_infer(model.get(), &input, 1), slicewright_release);
    if (!outputs) return fail(slicewright_error());
    const SlicewrightTensor *result = slicewright_output_at(outputs.get(), 0);
    if (result->type != SLICEWRIGHT_FLOAT32) return fail("This example needs float32 scores.");

    const float *scores = static_cast<const float *>(result->data);
    std::vector<size_t> classes(slicewright_bytes(result) / sizeof(float));
    std::iota(classes.begin(), classes.end(), 0);
    auto shown = classes.begin() + std::min<size_t>(5, classes.size());
    std::partial_sort(classes.begin(), shown, classes.end(), [&](size_t a, size_t b) { return scores[a] > scores[b]; });
    for (auto best = classes.begin(); best != shown; ++best) std::printf("%zu %g\n", *best, scores[*best]);
}
