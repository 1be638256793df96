/* Loaded into a session of TVM's RPC server, where it runs a worker as `LocalLink` does: see link.py.

   Kernels never run in the session itself, because TVM's server stops serving for good when one crashes. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tvm/ffi/c_api.h>
#include <unistd.h>

static int channel = -1;
static pid_t worker;

/* Runs `-m MODULE` on the server's own Python, in the session's folder. */
static int start(void) {
    static char python[PATH_MAX];
    int ends[2];
    FILE *command_line = fopen("/proc/self/cmdline", "r");
    if (!command_line) return 0;
    size_t length = fread(python, 1, sizeof python - 1, command_line);
    fclose(command_line);
    if (!length || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return 0;
    char *arguments[] = {python, "-m", MODULE, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], 0);
    posix_spawn_file_actions_addopen(&actions, 1, LOG, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_adddup2(&actions, 1, 2);
    int failed = posix_spawnp(&worker, python, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (failed) close(ends[0]);
    else channel = ends[0];
    return !failed;
}

static int answered(void) {
    char byte = '.';
    if (send(channel, &byte, 1, MSG_NOSIGNAL) != 1) return 0;
    ssize_t count;
    while ((count = read(channel, &byte, 1)) < 0 && errno == EINTR) continue;
    return count == 1;
}

/* Returns None once the worker has answered, or else its return code, which is minus a signal. */
int __tvm_ffi_step(void *self, const TVMFFIAny *arguments, int32_t count, TVMFFIAny *result) {
    int status = 127 << 8;
    if (channel >= 0 || start()) {
        if (answered()) return 0;
        close(channel);
        channel = -1;
        while (waitpid(worker, &status, 0) < 0 && errno == EINTR) continue;
    }
    result->type_index = kTVMFFIInt;
    result->v_int64 = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    return 0;
}
