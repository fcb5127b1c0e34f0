// The threads that share a kernel's jobs. cpu/thread_pool.py loads this as a library of its own.
#pragma once
#include <pthread.h>

// The entry point that JOBS_KERNEL in base.h defines.
using Kernel = void (*)(const void* chunk, int thread_block, long long* next_job);

struct Pool {
  // `mutex` guards all the other members.
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t has_work = PTHREAD_COND_INITIALIZER, is_idle = PTHREAD_COND_INITIALIZER;
  // The current launch.
  Kernel kernel = nullptr;
  const void* chunk = nullptr;
  long long* next_job = nullptr;
  // The number of workers that the launch can still take, and the number that are in its kernel.
  int vacancies = 0, running = 0;
  // The number of workers that exist.
  int workers = 0;
  bool is_closed = false;
};

static void* work(void* shared) {
  Pool& pool = *static_cast<Pool*>(shared);
  pthread_mutex_lock(&pool.mutex);
  while (!pool.is_closed) {
    if (pool.vacancies == 0) {
      pthread_cond_wait(&pool.has_work, &pool.mutex);
      continue;
    }
    const int thread_block = pool.vacancies--;
    pool.running++;
    pthread_mutex_unlock(&pool.mutex);
    // The launch does not change while a worker is running.
    pool.kernel(pool.chunk, thread_block, pool.next_job);
    pthread_mutex_lock(&pool.mutex);
    if (--pool.running == 0) pthread_cond_signal(&pool.is_idle);
  }
  if (--pool.workers == 0) pthread_cond_signal(&pool.is_idle);
  pthread_mutex_unlock(&pool.mutex);
  return nullptr;
}

// Starts workers until there are `count`. If the system refuses a thread, the others take its jobs.
static void add_workers(Pool& pool, int count) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  // Some systems' default stack is too small for a kernel.
  pthread_attr_setstacksize(&attributes, 8 << 20);
  pthread_t thread;
  while (pool.workers < count && pthread_create(&thread, &attributes, work, &pool) == 0) pool.workers++;
  pthread_attr_destroy(&attributes);
}

extern "C" Pool* open_pool() { return new Pool; }

// Runs a kernel on the calling thread and on up to `thread_blocks - 1` workers, and returns when all its jobs are done.
// A pool takes one launch at a time.
extern "C" void launch(Pool* pool, Kernel kernel, const void* chunk, int thread_blocks) {
  long long next_job = 0;
  const int helpers = thread_blocks - 1;
  pthread_mutex_lock(&pool->mutex);
  if (pool->workers < helpers) add_workers(*pool, helpers);
  pool->kernel = kernel;
  pool->chunk = chunk;
  pool->next_job = &next_job;
  pool->vacancies = helpers;
  const bool needs_all = helpers >= pool->workers;
  pthread_mutex_unlock(&pool->mutex);
  if (needs_all) pthread_cond_broadcast(&pool->has_work);
  else for (int i = 0; i < helpers; i++) pthread_cond_signal(&pool->has_work);

  kernel(chunk, 0, &next_job);

  // Every job has been taken, so a worker that has not woken yet is not waited for.
  pthread_mutex_lock(&pool->mutex);
  pool->vacancies = 0;
  while (pool->running) pthread_cond_wait(&pool->is_idle, &pool->mutex);
  pthread_mutex_unlock(&pool->mutex);
}

// Ends the workers, and frees the pool.
extern "C" void close_pool(Pool* pool) {
  pthread_mutex_lock(&pool->mutex);
  pool->is_closed = true;
  pthread_cond_broadcast(&pool->has_work);
  while (pool->workers) pthread_cond_wait(&pool->is_idle, &pool->mutex);
  pthread_mutex_unlock(&pool->mutex);
  delete pool;
}
