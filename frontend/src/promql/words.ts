// PromQL's own words, for highlighting and completion. The backend lists the functions.
import { LABEL_CLAUSES } from './tokens';

export const AGGREGATIONS = 'sum avg min max count group stddev stdvar topk bottomk quantile count_values'.split(' ');
export const COMPARISONS = ['==', '!=', '<', '<=', '>', '>='];
export const WORD_OPERATORS = ['and', 'or', 'unless', 'atan2'];
export const BINARY_OPERATORS = ['+', '-', '*', '/', '%', '^', ...COMPARISONS, ...WORD_OPERATORS];
export const KEYWORDS = [...LABEL_CLAUSES, ...WORD_OPERATORS, 'bool', 'offset'];

/** What a variable's query can be beside an expression, and the signature of each. */
export const VARIABLE_FUNCTIONS = {
  label_values: 'label_values([selector,] label)',
  label_names: 'label_names([selector])',
  metrics: 'metrics(regex)',
  query_result: 'query_result(expression)',
};
