/* Keeps the runtime usable in a forked child, which has the parent's memory and none of its other threads. */
#include "device.h"
#include "turns.h"

pthread_mutex_t sw_loading = PTHREAD_MUTEX_INITIALIZER, sw_lists = PTHREAD_MUTEX_INITIALIZER;
int sw_forks;

static void before_fork(void) {
    pthread_mutex_lock(&sw_loading);
    pthread_mutex_lock(&sw_lists);
}

static void after_fork(void) {
    pthread_mutex_unlock(&sw_lists);
    pthread_mutex_unlock(&sw_loading);
}

static void in_child(void) {
    sw_forks++;
    sw_forget_turns();
    sw_forget_installing();
    after_fork();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, after_fork, in_child); }
