// Runs a kernel's workgroups one after another, with a coroutine for each thread.
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 17, LANES = 32 };

static void (*kernel)(void **);
static void **arguments;
static int64_t thread, group[3];
static int finished;
static ucontext_t scheduler, contexts[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];

int64_t thread_id(void) { return thread; }
int64_t block_id(int32_t axis) { return group[axis]; }
void barrier(void) { swapcontext(&contexts[thread], &scheduler); }

int32_t shuffle(int32_t value, int32_t lane, int32_t is_xor) {
  static int32_t values[MOST_THREADS];
  values[thread] = value;
  barrier();
  value = values[(is_xor ? thread : thread / LANES * LANES) ^ (lane & (LANES - 1))];
  barrier();
  return value;
}

static void start(void) {
  kernel(arguments);
  finished++;
}

// Returns 0 if some threads ended while others waited at a barrier.
static int run_together(int threads) {
  for (int n = 0; n < threads; n++) {
    getcontext(&contexts[n]);
    contexts[n].uc_stack = (stack_t){.ss_sp = stacks[n], .ss_size = STACK_BYTES};
    contexts[n].uc_link = &scheduler;
    makecontext(&contexts[n], start, 0);
  }
  for (finished = 0; !finished;)
    for (thread = 0; thread < threads; thread++) swapcontext(&scheduler, &contexts[thread]);
  return finished == threads;
}

int launch(void (*code)(void **), void **given, const int64_t *grid, int threads, int converges) {
  kernel = code, arguments = given;
  for (group[2] = 0; group[2] < grid[2]; group[2]++)
    for (group[1] = 0; group[1] < grid[1]; group[1]++)
      for (group[0] = 0; group[0] < grid[0]; group[0]++)
        if (!converges)
          for (thread = 0; thread < threads; thread++) kernel(arguments);
        else if (!run_together(threads))
          return 0;
  return 1;
}
