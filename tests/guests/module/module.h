#ifndef MODULE_H
#define MODULE_H

#include "intruder.h"

// stores.c
int store(struct request* request);
void restore_entries(struct request* request);

// nmis.c
void exchange(struct request* request);
void send_nmis(struct request* request);
void count_landings(struct request* request);

#endif
