/* gpulane.h as a C program sees it. */

#include <gpulane/gpulane.h>
#include <stddef.h>

/* Returns how many of the mistakes below are refused as such. */
int RefusedMistakes(void) {
  gpulane_job job = 0;
  int refused = gpulane_job_end(12345) == GPULANE_INVALID;
  refused += gpulane_stream_create(NULL) == GPULANE_INVALID;
  refused += gpulane_announce(-5) == GPULANE_INVALID;
  gpulane_job_begin(GPULANE_HOST, NULL, 0, &job);
  refused += gpulane_job_wait(job, NULL) == GPULANE_INVALID;
  gpulane_job_end(job);
  return refused + (gpulane_job_end(job) == GPULANE_INVALID);
}
