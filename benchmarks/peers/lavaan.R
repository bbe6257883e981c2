# Rscript lavaan.R DATA.csv FORMULA FAMILY SEED OUT.csv
# Full-information maximum likelihood, with the options that make lavaan fastest.
suppressMessages(library(lavaan))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1])

seconds <- system.time(
  fit <- sem(
    arguments[2], table, missing = "ml", fixed.x = FALSE, information = "observed",
    observed.information = "h1", baseline = FALSE, test = "none"
  )
)[["elapsed"]]

response <- all.vars(as.formula(arguments[2]))[1]
rows <- subset(parameterEstimates(fit), lhs == response & op %in% c("~", "~1"))
term <- ifelse(rows$op == "~1", "Intercept", rows$rhs)
write.csv(
  data.frame(term, estimate = rows$est, seconds), arguments[5], row.names = FALSE
)
