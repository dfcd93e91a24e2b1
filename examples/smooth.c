// Smooths a step with the C API, on the best device, and takes the gradient of the result's sum.

#include <stdio.h>
#include <stdlib.h>

#include <structjit/structjit.h>

enum { kLength = 6 };

static void check(sj_status status) {
  if (status == SJ_OK) return;
  fprintf(stderr, "structjit: %s\n", sj_error_message());
  exit(EXIT_FAILURE);
}

/// A vector on the device, with these values unless they are null.
static sj_buffer* vector(const sj_stream* stream, sj_device device, int64_t length,
                         const float* values) {
  sj_buffer* buffer = NULL;
  check(sj_buffer_create(device, SJ_F32, 1, &length, &buffer));
  if (values != NULL) check(sj_buffer_upload(stream, buffer, values, (size_t)length));
  return buffer;
}

static void print(const sj_stream* stream, const char* name, const sj_buffer* buffer) {
  float values[kLength];
  check(sj_buffer_download(stream, buffer, values, kLength));
  printf("%s:", name);
  for (int t = 0; t < kLength; ++t) printf(" %g", values[t]);
  printf("\n");
}

int main(void) {
  sj_device device;
  sj_stream* stream = NULL;
  check(sj_best_device(&device));
  check(sj_stream_create(device, &stream));

  const float ones[kLength] = {1, 1, 1, 1, 1, 1};
  const float half = 0.5F;
  sj_buffer* x = vector(stream, device, kLength, ones);
  sj_buffer* c = vector(stream, device, 1, &half);
  sj_buffer* y = vector(stream, device, kLength, NULL);
  sj_buffer* grad_x = vector(stream, device, kLength, NULL);

  const sj_arg forward[] = {sj_tensor_arg("x", sj_buffer_tensor(x)),
                            sj_tensor_arg("c", sj_buffer_tensor(c)),
                            sj_tensor_arg("y", sj_buffer_tensor(y))};
  check(sj_call(stream, "linear_recurrence", forward, 3));
  print(stream, "y", y);

  // The gradient of a sum is all ones, which x happens to be.
  const sj_arg backward[] = {sj_tensor_arg("c", sj_buffer_tensor(c)),
                             sj_tensor_arg("grad_y", sj_buffer_tensor(x)),
                             sj_tensor_arg("grad_x", sj_buffer_tensor(grad_x))};
  check(sj_call(stream, "linear_recurrence_backward", backward, 3));
  print(stream, "grad_x", grad_x);

  sj_buffer_destroy(grad_x);
  sj_buffer_destroy(y);
  sj_buffer_destroy(c);
  sj_buffer_destroy(x);
  sj_stream_destroy(stream);
  return EXIT_SUCCESS;
}
