#include <gpulane/gpulane.h>

int main(void) {
  for (int i = 0; i < 3; ++i) {
    gpulane_job job = 0;
    gpulane_times times;
    if (gpulane_job_begin(GPULANE_HOST, "step", 0, &job) != GPULANE_OK) return 1;
    if (gpulane_job_end(job) != GPULANE_OK || gpulane_job_wait(job, &times) != GPULANE_OK) return 1;
  }
  return 0;
}
