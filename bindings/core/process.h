/* Lets the program tell an engine that waits from one whose process has been stopped. */
#ifndef ASYNCRT_PROCESS_H
#define ASYNCRT_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* This process's number under /proc, which in a PID namespace need not be getpid(). 0 if unknown. */
uint64_t asyncrt_process_number(void);
/* By a signal or by a debugger. False if that cannot be found out now. */
bool asyncrt_process_is_stopped(uint64_t number);

#endif
