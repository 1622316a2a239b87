// Making an endpoint or a flow with too little memory, or too few descriptors, is an error.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

typedef tw_result (*Make)(void);

// Small tables, so that fine steps reach every allocation.
static tw_result make_endpoint(tw_endpoint* made) {
  tw_config config;
  OK(tw_config_init(&config, sizeof config));
  config.peers = 2;
  config.requests = config.descriptions = config.unexpected_messages = 1024;
  config.unexpected_bytes = 1 << 18;
  return tw_endpoint_new(&config, made);
}

static tw_result make_flow(tw_endpoint endpoint) {
  tw_flow_config config;
  OK(tw_flow_config_init(&config, sizeof config));
  config.values = config.ops = config.inputs = config.transfers = 4096;
  return tw_flow_new(endpoint, &config, &(tw_flow){0});
}

static tw_result a_flow_alone(void) { return make_flow(0); }

static tw_result an_endpoint_and_its_flow(void) {
  tw_endpoint endpoint;
  tw_result result = make_endpoint(&endpoint);
  return result == TW_OK ? make_flow(endpoint) : result;
}

static rlim_t mapped_bytes(void) {
  unsigned long pages;
  FILE* file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%lu", &pages) == 1 && !fclose(file));
  return pages * sysconf(_SC_PAGESIZE);
}

// Each try is a process of its own, so that none finds what another has freed.
static bool works_within(Make make, int resource, rlim_t limit) {
  pid_t child = fork();
  if (child == 0) {
    CHECK(!setrlimit(resource, &(struct rlimit){limit, limit}));
    tw_result result = make();
    CHECK(result == TW_OK || result == TW_ERROR_SYSTEM);
    _exit(result != TW_OK);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  if (!WIFEXITED(status)) {
    fprintf(stderr, "signal %d with resource %d at %lu\n", WTERMSIG(status), resource,
            (unsigned long)limit);
    abort();
  }
  return WEXITSTATUS(status) == 0;
}

// The steps are finest at first, where the tables are.
static void is_refused_until_it_fits(Make make, int resource, rlim_t least, rlim_t step) {
  rlim_t steps = 0;
  while (!works_within(make, resource, least + steps * step)) {
    steps += 1 + steps / 32;
    CHECK(steps < 1 << 16);
  }
  CHECK(steps > 0);
}

int main(void) {
  const Make makers[] = {a_flow_alone, an_endpoint_and_its_flow};
  for (size_t at = 0; at < sizeof makers / sizeof *makers; ++at) {
    is_refused_until_it_fits(makers[at], RLIMIT_AS, mapped_bytes(), 16 << 10);
    is_refused_until_it_fits(makers[at], RLIMIT_NOFILE, 3, 1);
  }
  return 0;
}
